/* The program has the addresses of a library's functions only from dlsym. */
#include "../common.h"

#include <dlfcn.h>

typedef int (*action)(int);

#ifdef LIBRARY
KEEP int plug_in(int n) { return sink(n * 3 + trace); }
KEEP int never_asked_for(int n) { return sink(n * 5 + trace); }
#else
/* Its address is taken and it leads to sink, but it never runs. */
static KEEP int bystander(int n) { return sink(n * 7 + trace); }
KEEP void offer(action given) { trace = given == 0; }
KEEP int call(action chosen, int n) { return chosen(n) + trace; }

int main(void) {
#ifdef RIVAL
  offer(bystander);
#endif
  call((action)dlsym(RTLD_DEFAULT, "plug_in"), one);
  return 0;
}
#endif
