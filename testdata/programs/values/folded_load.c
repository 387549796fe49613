/* clang takes `add rdi, [rsp]` for a load of the slot. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long spilled) {
  __asm__ volatile("" ::: "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8", "r9", "r10", "r11",
                   "r12", "r13", "r14", "r15");
  extern volatile int stops;
  return take(spilled + (unsigned)(stops + 100), 1) + 1;
}

int main(int count, char **words) { return caller(count + 40) + 1; }
