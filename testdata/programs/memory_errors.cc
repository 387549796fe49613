// Errors for Valgrind to find, each behind a tail call.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define KEEP extern "C" __attribute__((noipa))
volatile int count;
int shared;

KEEP int peek(int *at) { return *at; }
KEEP int look(int *at) { return peek(at); }
KEEP void poke(char *at) { *at = 1; }
KEEP void mark(char *at) { poke(at); }
KEEP void *make(int size) { return malloc(size); }
KEEP void drop(void *block) { free(block); }
KEEP int *make_object() { return new int; }
KEEP void drop_object(int *object) { delete object; }
KEEP size_t measure(char *text) { return strlen(text); }
KEEP void bump() { shared++; }
KEEP void step() { bump(); }

KEEP void *race(void *) {
  step();
  return nullptr;
}

KEEP void *overflow(void *) {
  char *block = (char *)make(8);
  mark(block + 8);
  drop(block);
  return nullptr;
}

KEEP int descend(int depth) {
  volatile char room[512];
  room[0] = depth;
  return descend(depth + 1) + room[0];
}

int main(int, char **words) {
  pthread_t thread;
  if (!strcmp(words[1], "race")) {
    pthread_create(&thread, nullptr, race, nullptr);
    step();
    return pthread_join(thread, nullptr) + 1;
  }
  if (!strcmp(words[1], "recursion")) return descend(0) + 1;
  int *object = make_object();
  drop_object(object);
  count = look(object);
  pthread_create(&thread, nullptr, overflow, nullptr);
  pthread_join(thread, nullptr);
  count = measure((char *)make(4));
  if (!strcmp(words[1], "null")) count = look(nullptr);
  return 0;
}
