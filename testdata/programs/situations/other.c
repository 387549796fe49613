#include "../common.h"

KEEP static int static_in_other_object(int x) { return sink(x + trace); }

int in_other_object(int x) { return static_in_other_object(x + 101); }
