/* Called from a managed language, which it calls back after a tail call. */
#include "../common.h"

volatile int counter;

static KEEP int call_back(int (*callback)(int), int value) { return counter = callback(value); }
KEEP int bridge(int (*callback)(int), int value) { return call_back(callback, value + 1); }
