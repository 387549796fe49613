/* Each group of functions is one situation. tests/test_situations.py has the frames expected. */
#include "../common.h"

volatile int zero, one = 1, trace;

int in_other_object(int x);
int in_library(int x);

KEEP int sink(int x) {
  trace = x;
  return x + 1;
}

/* Calls and jumps alternate. */
KEEP int alternate3(int x) { return sink(x + 3); }
KEEP int alternate2(int x) { return alternate3(x + 2) + trace; }
KEEP int alternate1(int x) { return alternate2(x + 1); }

/* Two calls reach the sink, and the return address tells which ran. */
KEEP int either1(int x) { return sink(x + 11); }
KEEP int either2(int x) { return sink(x + 12); }

/* A function that never runs jumps to the sink too. */
KEEP int unused2(int x) { return sink(x + 22); }
KEEP int used3(int x) { return sink(x + 23); }
KEEP int used1(int x) { return used3(x + 21); }

/* The sink is reached directly, and then through this. */
KEEP int detour(int x) { return sink(x + 31); }

/* Two ways lead to the sink. */
KEEP int left(int x) { return sink(x + 42); }
KEEP int right(int x) { return sink(x + 43); }
KEEP int fork_in_road(int x) {
  if (one)
    return left(x);
  return right(x);
}

/* Two functions jump to each other, or to the sink. */
int mutual2(int x);
KEEP int mutual1(int x) {
  if (zero)
    return mutual2(x + 1);
  return sink(x + 51);
}
KEEP int mutual2(int x) {
  if (zero)
    return mutual1(x + 2);
  return sink(x + 52);
}

/* The jump is inside an inlined function. */
static inline __attribute__((always_inline)) int inlined(int x) {
  trace = x;
  return sink(x + 62); /* the jump in inlined */
}
KEEP int container(int x) { return inlined(x * 3); /* the call of inlined */ }

/* Real recursion, through two jumps. */
int recurse(int depth);
KEEP int hop2(int depth) { return recurse(depth - 1); }
KEEP int hop1(int depth) {
  trace = depth;
  return hop2(depth);
}
KEEP int recurse(int depth) { return (depth ? hop1(depth) : sink(70)) + trace; }

/* A function jumps to itself. */
KEEP int countdown(int x) {
  trace = x;
  if (x > zero)
    return countdown(x - 1);
  return sink(x + 81);
}

/* A jump, then a call that never returns. */
KEEP __attribute__((noreturn)) void fatal(int x) {
  trace = x;
  __builtin_trap();
}
KEEP int gives_up(int x) {
  if (x == zero)
    return trace;
  fatal(x + 92);
}
KEEP int jumper(int x) { return gives_up(x + 91); }

int main(void) {
  trace = alternate1(one);
  if (zero)
    trace = either1(one);
  else
    trace = either2(one) + 2;
  trace = used1(one);
  trace = sink(one);
  trace = detour(one);
  trace = fork_in_road(one);
  trace = mutual1(one);
  trace = container(one);
  trace = in_other_object(one);
  trace = in_library(one);
  trace = recurse(one + 1);
  trace = countdown(one + 2);
  trace = jumper(one);
  return 0;
}
