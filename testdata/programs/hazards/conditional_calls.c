#define KEEP __attribute__((noinline))
volatile int sink;
KEEP void grow(int n) { sink = n; }
KEEP void collect(int n) { sink += n; }
KEEP void create(int n) {
  if (n > 0)
    grow(n);
  if (sink > 0)
    collect(n);
}
KEEP void pick(int n) {
  if (n > 3)
    grow(n);
  collect(n);
}
int main(int count, char **words) { create(count); pick(count); }
