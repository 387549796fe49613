/* The chain enters this library, and leaves it for the program again. */
#include "../common.h"

static volatile int bias = 111;

KEEP static int static_in_library(int x) { return sink(x + bias); }

int in_library(int x) { return static_in_library(x + bias); }
