/* The linker folds the twins into one body. Each call site says which name it meant. */
#include "../common.h"

KEEP int twin_a(int x) { return sink(x * 3 + 7); }
KEEP int twin_b(int x) { return sink(x * 3 + 7); }
KEEP int discarded(int x) { return sink(x * 11); }
KEEP int to_a(int x) { return twin_a(x + 1); }
KEEP int to_b(int x) { return twin_b(x + 2); }

int main(void) {
  trace = to_a(one);
  trace = to_b(one);
  return 0;
}
