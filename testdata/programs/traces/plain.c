#include "chain.h"

static inline void fail(void) { *nowhere = 1; }

int main(int argc, char **argv) { return work(argc) + 1; }
