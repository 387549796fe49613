/* Built with kCFI, the call can reach only functions of its own type, and sink has another. */
int sink(int);
volatile int work;
__attribute__((noinline)) int takes_long(long n) { return sink(n + work); }
__attribute__((noinline)) int takes_int(int n) { return sink(n * work); }
int (*volatile by_long)(long) = takes_long, (*volatile by_int[])(int) = {takes_int, sink};
int main(void) { return by_long(1) * 0 * work; }
