/* clang gives the first argument as all of the register, of which half is passed. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long wide) { return take((unsigned)wide, 1) + wide; }

int main(int count, char **words) { return caller(count + 0x500000000) + 1; }
