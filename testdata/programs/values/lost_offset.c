/* clang makes one constant from the other with `lea`, and describes both as the same. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(void) { return take(0xd2000001a4, 0xd200000118) + 1; }

int main(int count, char **words) { return caller() + 1; }
