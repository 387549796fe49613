/* clang 14 gives the first argument as a register that it pops before the jump. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long first, long second) {
  noise();
  return take(first, second);
}

int main(int count, char **words) { return caller(count + 40, count + 700) + 1; }
