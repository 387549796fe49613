#include "../common.h"

volatile int zero, one = 1, trace;

KEEP int sink(int x) {
  trace = x;
  return x + 1;
}
