/* Every entry of the table is the address at which `choose` ends. */
#define KEEP __attribute__((noipa))
int sink(int);
int next(int);
volatile int count;
static int (*const table[])(int) = {next, next};

KEEP int detour(int n) { return next(n + count); }
KEEP int choose(int n) { return count ? detour(n) : table[n & 1](n); }
KEEP int next(int n) { return sink(n + count); }
int main(int n, char **words) { return choose(n) + count; }
