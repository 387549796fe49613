// Calls whose target goes by another name than the source gives it, and jumps that are no calls.
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define APART __attribute__((noinline))

thread_local int counter;
extern "C" void optional(int) __attribute__((weak));
extern "C" int renamed(const char *) asm("puts");
extern "C" APART int real(int x) { return putchar(x * 9); }
extern "C" int alias(int) __attribute__((alias("real")));

struct Base {
  virtual ~Base() { puts("base"); }
  virtual int show(int x) { return printf("%d", x); }
};
struct Interface {
  virtual ~Interface() {}
  virtual int run(int) = 0;
};
struct Both : Base, virtual Interface {
  APART Both(int x) { counter = x; }
  APART int run(int x) override { return show(x + counter); }
};
struct Heir : Both {
  using Both::Both;
  APART ~Heir() override {}
};
thread_local Base per_thread;

namespace {
struct Hidden {
  APART Hidden(int) { puts("made"); }
  APART ~Hidden() { puts("gone"); }
  APART int operator()(int x) { return printf("%x", x); }
  APART operator long() { return ftell(stdin); }
  template <class T> APART T square(T x) { return x * x + getchar(); }
};
APART int twin_a(int x) { return putchar(x + 1); }
APART int twin_b(int x) { return putchar(x + 1); }
}  // namespace

APART int to_a(int x) { return twin_a(x * 3); }
APART int to_b(int x) { return twin_b(x * 3); }
__attribute__((cold)) APART void throws(int x) {
  if (x) throw x;
}

APART int switches(int x, int (*other)(int)) {
  switch (x) {
    case 0: return to_a(x);
    case 1: return to_b(x);
    case 2: return other(x);
    case 3: return alias(x);
    case 4: return renamed("four");
    case 5: return counter;
    case 6: return switches(x - 1, other);
    default: __builtin_unreachable();
  }
}

APART int computed_goto(const char *code, int value) {
  static void *labels[] = {&&add, &&triple, &&done};
  goto *labels[*code++ % 3];
add:
  value++;
  goto *labels[*code++ % 3];
triple:
  value *= 3;
  goto *labels[*code++ % 3];
done:
  return value;
}

APART void jumps_to_weak(int x) {
  if (optional) optional(x);
}
APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART __int128 divide(__int128 a, __int128 b) { return a / b; }

int main(int count, char **words) {
  Hidden hidden(count);
  struct stat status;
  char copy[64];
  stat(strcpy(copy, words[0]), &status);
  sscanf(copy, "%d", &count);
  Interface *volatile object = new Heir(hidden(count));
  object->run(per_thread.show(hidden.square(count) + hidden.square(0.5 * hidden)));
  delete object;
  try {
    throws(count);
  } catch (int) {
    jumps_to_weak(count);
  }
  return switches(count, to_a) + computed_goto(copy, fibonacci(count)) + divide(count, status.st_size);
}
