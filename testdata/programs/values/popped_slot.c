/* GCC keeps the arguments in slots across the first call, and frees those before the jump. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long first, long second) {
  __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15");
  noise();
  __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15");
  return take(first, second);
}

int main(int count, char **words) { return caller(count + 40, count + 700) + 1; }
