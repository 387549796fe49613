/* Built three times: as the program, its library, and a library that replaces `service`. */
#include "../common.h"

int service(int x);

#if defined(LIBRARY)
KEEP static int original(int x) { return sink(x + trace); }
int service(int x) { return original(x + 1); }
#elif defined(INTERPOSER)
KEEP static int replacement(int x) { return sink(x - trace); }
int service(int x) { return replacement(x + 2); }
#else
KEEP int client(int x) { return service(x + 3); }

int main(void) {
  trace = client(one);
  return 0;
}
#endif
