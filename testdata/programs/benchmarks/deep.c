/* Crashes at the bottom of a recursion: `direct DEPTH`, or `indirect DEPTH` through pointers. */
#include <pthread.h>
#include <stdlib.h>
#define KEEP __attribute__((noipa))

int *volatile nowhere;
volatile int count;
typedef int step(int depth, void *next);

KEEP int descend(int depth);
KEEP int relay(int depth) { count++; return descend(depth - 1); }
KEEP int descend(int depth) { return depth ? relay(depth) + count : (*nowhere = 1); }

KEEP int visit(int depth, void *next) {
  return depth ? ((step *)next)(depth, next) + count + !next : (*nowhere = 1);
}
KEEP int forward(int depth, void *next) { count++; return visit(depth - 1, next); }

static void *run(void *arguments) {
  char **words = arguments;
  int depth = atoi(words[2]);
  count = *words[1] == 'd' ? descend(depth) : visit(depth, forward);
  return 0;
}

int main(int argc, char **argv) {
  pthread_t thread;
  pthread_attr_t large;
  pthread_attr_init(&large);
  pthread_attr_setstacksize(&large, 32 << 20);
  pthread_create(&thread, &large, run, argv);
  return pthread_join(thread, 0);
}
