/* Abseil follows frame pointers, so its own code is built with them too, from its source. */
#include <absl/debugging/failure_signal_handler.cc>
#include <absl/debugging/internal/examine_stack.cc>
#include <absl/debugging/stacktrace.cc>
#include "chain.h"

static bool checks;
static void print(const char *text, void *) { fputs(text, stderr); }

static inline void fail() {
  /* What a failed CHECK calls. */
  if (checks) absl::debugging_internal::DumpStackTrace(0, 64, true, print, nullptr), _exit(1);
  *nowhere = 1;
}

int main(int argc, char **argv) {
  absl::InitializeSymbolizer(argv[0]);
  checks = argc > 1;
  absl::InstallFailureSignalHandler({});
  return work(argc) + 1;
}
