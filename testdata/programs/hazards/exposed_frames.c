// A function pointer waits on the stack, in a frame to which a callee has a pointer.
#include <setjmp.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))
typedef int (*job)(int);
volatile int count;
jmp_buf *volatile handler;

KEEP int store(int n) { abort(); }
KEEP int first(int n) { return store(n + 1); }
KEEP int second(int n) { return store(n + 2); }

// The pointer is in no variable that the callee can reach.
KEEP int protect(job work) {
  jmp_buf place;
  handler = &place;
  return setjmp(place) ? 0 : work(1) + 1;
}

KEEP void fill_backwards(job *end, int *other) { end[-1] = second; }

// The end of one array is where the next starts.
KEEP int by_end(job work) {
  job jobs[2] = {work, work};
  int other[4];
  fill_backwards(jobs + 2, other);
  return jobs[1](1) + 1;
}

int main(int words, char **unused) { return (words == 1 ? protect(first) : by_end(first)) + 1; }
