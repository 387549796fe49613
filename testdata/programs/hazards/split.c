/* GCC inlines the test into one caller, and so keeps the rest of `release` as release.part.0. */
#include <stdlib.h>

volatile int work;
int *volatile nowhere;

void release(int *object) {
  if (__builtin_expect(!object, 1))
    return;
  for (int round = 0; round < 3; round++)
    work += rand() * rand() + rand();
  work += rand() * rand() - rand();
  *nowhere = work;
}

void release_two(int *first, int *second) {
  release(first);
  release(second);
}

/* Another name, so that this call is not inlined. */
void release_one(int *object) __attribute__((weak, alias("release")));

int main(void) {
  int object;
  release_one(&object);
  return work;
}
