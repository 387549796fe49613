/* GCC inlines the test into one caller, and so keeps the rest of `release` as release.part.0. */
#include <assert.h>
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

__attribute__((noipa)) void release_two(int *first, int *second) {
  release(first);
  release(second);
}

/* Another name, so that this call is not inlined. */
void release_one(int *object) __attribute__((weak, alias("release")));

/* Nothing else calls the half that aborts, so GCC inlines it back. */
void check(int value) { assert(work == 7); }
void (*volatile checker)(int) = check;

int main(int count, char **words) {
  int object;
  if (count == 1)
    release_one(&object);
  else if (words[1][0] == 'i')
    release_two(&object, &object);
  else
    checker(count);
  return work;
}
