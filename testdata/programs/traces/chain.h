/* work calls gate, which jumps to relay, which jumps to sink. The includer's `fail` ends there. */
#define KEEP __attribute__((noipa))

static void fail(void);
volatile int count;
int *volatile nowhere;

KEEP int sink(int n) { fail(); return count += n; }
KEEP int relay(int n) { count++; return sink(n + 1); }
KEEP int gate(int n) { count++; return relay(n + 2); }
KEEP int work(int n) { return gate(n) + count; }
