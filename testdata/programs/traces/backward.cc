#include <backward.hpp>
#include "chain.h"

static inline void fail() { *nowhere = 1; }

int main(int argc, char **) {
  backward::SignalHandling handling;
  return work(argc) + 1;
}
