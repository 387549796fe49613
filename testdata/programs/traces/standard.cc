#include <csignal>
#include <iostream>
#include <stacktrace>
#include "chain.h"

static inline void fail() { *nowhere = 1; }
static void handle(int) { std::cerr << std::stacktrace::current(); _exit(1); }

int main(int argc, char **) {
  signal(SIGSEGV, handle);
  return work(argc) + 1;
}
