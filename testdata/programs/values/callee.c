/* Notes what was passed, destroys what a callee may destroy, and stops. A debugger can then show
   `first` only through the caller's call-site entry. */
volatile long passed;
volatile int stops;

__attribute__((noinline)) long measure(void) { return 2; }

__attribute__((noinline)) void noise(void) {
  volatile long pad[6] = {7, 7, 7, 7, 7, 7};
  if (stops)
    __builtin_trap();
}

__attribute__((noinline)) long take(long first, long second) {
  passed = first;
  stops = 1;
  __asm__ volatile("mov $1000, %%eax; xor %%edi, %%edi" ::: "rax", "rdi", "memory");
  noise();
  return 3;
}
