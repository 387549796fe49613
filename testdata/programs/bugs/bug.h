/* Each program here has one bug. Its first argument is a secret, and its second a depth. */
#include <stdlib.h>
#include <string.h>

/* A function that stays one under every compiler. The others may be inlined. */
#define APART __attribute__((noinline))

/* A copy on the heap, as a server would keep. */
static inline char *secret_of(char **argv) { return strdup(argv[1]); }
