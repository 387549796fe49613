/* Prints a stack as Seastar does, which no distribution packages: each address less one, counted
   as in its module's file. With an argument, all on one line. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "chain.h"

static const char *parting = "\n  ";
static inline void fail(void) { *nowhere = 1; }

static void handle(int signal) {
  void *addresses[64];
  int size = backtrace(addresses, 64);
  fprintf(stderr, "Segmentation fault on shard 0.%cBacktrace:", *parting);
  for (int i = 0; i < size; i++) {
    Dl_info info;
    struct link_map *map;
    dladdr1(addresses[i], &info, (void **)&map, RTLD_DL_LINKMAP);
    fprintf(stderr, "%s%s%s%#lx", parting, map->l_name, *map->l_name ? "+" : "",
            (long)addresses[i] - 1 - map->l_addr);
  }
  fputs("\n", stderr);
  _exit(1);
}

int main(int argc, char **argv) {
  if (argc > 1) parting = " ";
  signal(SIGSEGV, handle);
  return work(argc) + 1;
}
