/* GCC moves each rare path to a `.cold` part. A jump there is no tail call. */
#include "../common.h"

KEEP __attribute__((cold)) void complain(int x) { trace = x; }
KEEP int relay(int x) { return sink(x + 1); }

KEEP int calls_from_cold(int x) {
  if (one) {
    complain(x);
    return relay(x) + trace;
  }
  return trace;
}

KEEP int jumps_from_cold(int x) {
  if (one) {
    complain(x);
    return relay(x + 2);
  }
  return trace;
}

KEEP __attribute__((cold)) int rarely(int x) { return sink(x + 3); }

KEEP int frameless_cold(int x) {
  if (one) {
    trace = x * 7;
    trace = x * 9;
    return rarely(x + 4);
  }
  return trace;
}

int main(void) {
  trace = calls_from_cold(one);
  trace = jumps_from_cold(one);
  trace = frameless_cold(one);
  trace = rarely(one);
  return 0;
}
