/* Indirect calls and jumps, each beside a direct path that only looks unique. */
#include "../common.h"

KEEP static int finish(int x) { return sink(x + trace); }
KEEP static int handler(int x) { return finish(x + trace); }
KEEP int decoy(int x) { return finish(x * 3); }

int (*volatile slot)(int) = handler;

KEEP int dispatch(int x) {
  if (one)
    return slot(x);
  return decoy(x);
}

int main(void) {
  trace = dispatch(one);
  trace = slot(one);
  return 0;
}
