/* clang gives the first argument as rbx + 2 * rax. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long base) { return take(base + measure() * 2, 1) + base; }

int main(int count, char **words) { return caller(count + 39) + 1; }
