/* The linker puts `distant` out of a branch's reach, and adds veneers both ways. */
#include "../common.h"

KEEP __attribute__((section(".distant"))) int distant(int x) { return sink(x + 1); }
KEEP int nearby(int x) { return distant(x + 2); }

int main(void) {
  trace = nearby(one);
  return 0;
}
