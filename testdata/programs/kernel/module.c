#include "kernel.h"

__attribute__((section(".gnu.linkonce.this_module"), used)) static char this_module[8] = "demo";
__attribute__((section(".modinfo"), used)) static const char info[] = "vermagic=6.1.0-small SMP";

extern volatile int one;
extern int (*volatile module_operation)(void);

KEEP static int demo_work(void) {
  RAN();
  return exported_wrapper() + one;
}

KEEP static int demo_operation(void) {
  RAN();
  return demo_work();
}

__attribute__((constructor)) static void demo_init(void) { module_operation = demo_operation; }
