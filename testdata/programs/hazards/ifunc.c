/* The resolver's choices are known, but not which of them it made. */
#include <string.h>

#include "../common.h"

KEEP static int common(int x) { return sink(x + trace); }
KEEP static int fast(int x) { return common(x + 1); }
KEEP static int slow(int x) { return common(x + 2); }
static void *choose(void) { return one ? fast : slow; }
int chosen(int) __attribute__((ifunc("choose")));

KEEP int enter(int x) { return chosen(x + 3); }
KEEP size_t measure(const char *text) { return strlen(text + one); }

int (*volatile escaped)(int) = sink;

int main(void) {
  trace = enter(one);
  trace = measure("a string for libc's own IFUNC");
  return 0;
}
