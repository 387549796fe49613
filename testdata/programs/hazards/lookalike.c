/* Plain numbers that look like a vtable, if NUMBER is where `bystander` lies in the file. */
#include "../common.h"

typedef int (*action)(int);
static KEEP int called(int n) { return sink(n * 3 + trace); }
KEEP int bystander(int n) { return sink(n * 5 + trace); }

const unsigned long numbers[] = {0, DATA, NUMBER};
unsigned long data[2];

struct closure { action code; } closure = {called};
KEEP int apply(struct closure **c, int n) { return (*c)->code(n) + trace; }

int main(void) {
  struct closure *c = &closure;
  return apply(&c, one) & zero;
}
