/* A function that keeps its own body and its own calls. */
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* Values that the compiler cannot see through. */
extern volatile int zero, one, trace;

/* The recorder samples the stack whenever this is entered. */
int sink(int x);
