/* GCC describes this call truly. */
long take(long, long), measure(void);
void noise(void);

__attribute__((noinline)) long caller(long first) { return take(first + 1, 1) + first; }

int main(int count, char **words) { return caller(count + 40) + 1; }
