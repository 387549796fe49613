/* Stops in bad_tables.S or, without it, in a callback of the C library. */
#include <stdlib.h>
#define KEEP __attribute__((noinline))
volatile int count;

static int compare(const void *left, const void *right) { abort(); }

__attribute__((weak)) int stops(int n) {
  int items[] = {3, n, 2};
  qsort(items, 3, sizeof *items, compare);
  return items[0];
}

KEEP int middle(int n) { return stops(n) + count; }
KEEP int relay(int n) { return middle(n + count); }
int main(int n, char **words) { return relay(n) + count; }
