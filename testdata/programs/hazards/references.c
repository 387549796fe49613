/* Calls each function of references.S through its own kind of reference. */
#include <string.h>

typedef int (*function)(int);
extern const char unaligned[], table[], table_with_hole[];
extern function second_entry;
function split_address(void);

static function slot(const char *base, int index) {
  int distance;
  memcpy(&distance, base + 4 * index, 4);
  return (function)(base + distance);
}

int main(void) {
  function volatile all[] = {
      slot(unaligned, 0), slot(table, 1), slot(table_with_hole, 1), split_address(), second_entry,
  };
  for (int n = 0; n < 5; n++)
    all[n](1);
  return 0;
}
