/* Overruns a buffer with zeros, so that its return address looks like the start of a stack. */
#include <string.h>
#define KEEP __attribute__((noinline))
volatile int length = 120;
char *volatile nowhere;

KEEP int use(char *buffer) { return buffer[length & 1] + *nowhere; }

KEEP int clear(void) {
  char buffer[32];
  memset(buffer, 0, length);
  return use(buffer) + 1;
}

int main(void) { return clear() + 1; }
