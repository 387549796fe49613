/* Prints its modules, and the stack that its handler sees. The fault directly follows a call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "../common.h"

int *nothing(void) { return 0; }
int *(*volatile source)(void) = nothing;

KEEP int *returned_already(void) { return source(); }

KEEP static void report(int number) {
  void *stack[4];
  int count = backtrace(stack, 4);
  for (int i = 0; i < count; i++) {
    Dl_info info;
    dladdr(stack[i], &info);
    printf("%s+%#tx\n", info.dli_fname, (char *)stack[i] - (char *)info.dli_fbase);
  }
  exit(number != SIGSEGV);
}

KEEP void faults(void) { *returned_already() = 1; }

int main(void) {
  signal(SIGSEGV, report);
  faults();
  return 1;
}
