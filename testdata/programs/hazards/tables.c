/* A switch and a computed goto stay in their function; a table of functions does not. */
#include "../common.h"

KEEP static int only_way(int x) { return sink(x + trace); }

KEEP int switches(int x) {
  switch (x) {
  case 0: trace = 10; break;
  case 1: trace = zero; return only_way(x + trace);
  case 2: trace += 3; break;
  case 3: trace *= 5; break;
  case 4: trace -= 7; break;
  case 5: trace ^= 9; break;
  case 6: trace |= 4; break;
  case 7: trace &= 77; break;
  case 8: trace <<= 1; break;
  case 9: trace /= 3; break;
  case 10: trace %= 5; break;
  case 11: trace >>= 2; break;
  }
  return 0;
}

KEEP static int first(int x) { return sink(x + 20); }
KEEP static int second(int x) { return sink(x + 21); }
KEEP static int third(int x) { return sink(x + 22); }
static int (*const table[])(int) = {first, second, third};

KEEP int indexes(int x) {
  if (zero)
    return only_way(x);
  return table[x](x);
}

/* A pointer to the sink lets any unexplained jump lead straight there. */
int (*volatile escaped)(int) = sink;

int main(void) {
  trace = switches(one);
  trace = indexes(one);
  return 0;
}
