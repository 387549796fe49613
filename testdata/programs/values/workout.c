/* Many kinds of argument, passed to a callee that overwrites all that it may. */
#if __clang__
#define OPAQUE __attribute__((noinline, weak))
#else
#define OPAQUE __attribute__((noipa))
#endif

volatile long seen;
long table[16];

OPAQUE long take(long a, long b) {
  volatile long pad[24];
  for (int i = 0; i < 24; i++)
    pad[i] = 0x5a5a5a5a;
  seen = a + b;
  return pad[3] + (seen & 7);
}

OPAQUE long point(const void *p, long n) { return take((long)p & 0xff, n) + 1; }

#if __x86_64__
#define SPILL() __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15")
#else
#define SPILL()
#endif

#define SHAPES(n)                                                                                  \
  OPAQUE long constants##n(long a) { return take(n, 1000 + n) + take(-n, 0) + a; }                 \
  OPAQUE long copies##n(long a, long b) { return take(1, 2) + take(a, b) + take(b + n, a) + a * b; } \
  OPAQUE long addresses##n(long a) {                                                               \
    long local[4] = {a, n};                                                                        \
    return point(local, 1) + point(table + n, 2) + point("text " #n, a);                           \
  }                                                                                                \
  OPAQUE long looping##n(long a, long b) {                                                         \
    for (long i = 0; i < a; i++)                                                                   \
      if (take(i, b) & n)                                                                          \
        seen = point(table, a);                                                                \
    return take(b, a) + a + b;                                                                     \
  }                                                                                                \
  OPAQUE long forwarding##n(long a, long b) { return take(b, a + n); }

SHAPES(1) SHAPES(2) SHAPES(3) SHAPES(4)

/* Each of these trips a fault of one compiler or another. */
OPAQUE long indexed(long base) { return take(base + take(1, 2) * 2, 1) + base; }
OPAQUE long kept(long a, long b) {
  a = take(a, 7);
  SPILL();
  take(3, 4);
  SPILL();
  return take(a, b);
}

#define RUN(n) (constants##n(5) + copies##n(6, 70) + addresses##n(8) + looping##n(3, 90) + forwarding##n(11, 12))

int main(void) {
  seen = RUN(1) + RUN(2) + RUN(3) + RUN(4) + indexed(401) + kept(500, 600);
  return 0;
}
