/* A table of one unit lies just after an array of another, which defines the table's function. */
#include "../common.h"

typedef int (*action)(int);
struct device { long flags; action run; };
int relay(int);
void offer(void);

#ifndef SECOND_UNIT
struct pair { long left, right; } pairs[2] = {{1, 2}, {3, 4}};
KEEP int relay(int n) { return sink(n * 3 + trace); }
static KEEP int never_runs(int n) { return relay(n + 5); }
static KEEP void take(action given) { trace = given == 0; }
void offer(void) { take(never_runs); }
#else
struct device disk = {1, relay};
KEEP int by_device(struct device *d, int n) { return d->run(n) + trace; }

int main(void) {
  struct device *volatile chosen = &disk;
  offer();
  by_device(chosen, one);
  return 0;
}
#endif
