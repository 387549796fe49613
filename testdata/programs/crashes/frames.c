/* Frames of every shape that Arm's unwind opcodes describe. The argument picks where it stops. */
#include <alloca.h>
#include <stdarg.h>
#include <string.h>
#define KEEP static __attribute__((noinline))
int *volatile nowhere;
volatile int count;
volatile double scale = 1.5;

KEEP int store(int n) { return *nowhere = n; }
KEEP int book(int n) { return store(n + count); }

/* On the first path it stops before the frame that the table describes has been made. */
KEEP int early(int n) {
  if (n == 2) return *nowhere = n;
  int first = book(n);
  return first + book(first + n) + n;
}

KEEP int floating(int n) {
  double kept = scale * n;
  return early(n) * kept;
}

KEEP int large(int n) {
  volatile char buffer[5000];
  buffer[count] = n;
  return floating(n) + buffer[n];
}

KEEP int growing(int n) {
  volatile char *buffer = alloca(n * 24 + count);
  *buffer = n;
  return large(n) + *buffer;
}

KEEP int variadic(int first, ...) {
  va_list list;
  va_start(list, first);
  return growing(va_arg(list, int) + first) + count;
}

int main(int n, char **words) { return variadic(count, n) + count; }
