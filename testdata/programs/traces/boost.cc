#include <boost/stacktrace.hpp>
#include <csignal>
#include <iostream>
#include "chain.h"

static inline void fail() { *nowhere = 1; }
static void handle(int) { std::cerr << boost::stacktrace::stacktrace(); _exit(1); }

int main(int argc, char **) {
  signal(SIGSEGV, handle);
  return work(argc) + 1;
}
