/* In each call through a pointer, the function that ran is not the one that is plainest to see. */
#include "../common.h"

typedef int (*action)(int);
#define RELAY(name, factor) KEEP int name(int n) { return sink(n * factor + trace); }

struct device { long flags; action run; };
struct device *find_foreign(void);

#ifdef LIBRARY
static RELAY(in_library, 3)
static struct device foreign = {1, in_library};
struct device *find_foreign(void) { return &foreign; }
#else
static RELAY(at_first, 5)
static RELAY(later, 7)
static RELAY(in_program, 11)

/* The file shows only the variable's first value. */
action hook = at_first;
KEEP void install(void) { hook = later; }
KEEP int by_variable(int n) { return hook(n) + trace; }

/* A function of this module fits the slot, and one of another module was called. */
struct device native = {1, in_program};
KEEP int by_device(struct device *d, int n) { return d->run(n) + trace; }

int main(void) {
  install();
  by_variable(one), by_device(find_foreign(), one);
  return 0;
}
#endif
