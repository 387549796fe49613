/* No code writes to these private variables by name, but a loop over their section does. */
#include "../common.h"

typedef int (*action)(int);
static KEEP int replaced(int n) { return sink(n * 3 + trace); }
static KEEP int replacement(int n) { return sink(n * 5 + trace); }

#define MEMBER static __attribute__((used, section("hooks"))) action volatile
MEMBER first = replaced;
MEMBER second = replaced;
extern action __start_hooks[], __stop_hooks[];

KEEP void replace_all(action with) {
  for (action *each = __start_hooks; each < __stop_hooks; each++)
    *each = with;
}

int main(void) {
  replace_all(replacement);
  return (first(one) + second(one)) & zero;
}
