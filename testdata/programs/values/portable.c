/* A call through a pointer and a tail call, below which a debugger needs call-site entries. */
struct operations {
  long pad;
  int (*run)(int);
  long more[6];
  int (*same)(int);
};

volatile int seen;

__attribute__((noinline, weak)) void stop(void) { __builtin_trap(); }

__attribute__((noinline)) int sink(int value) {
  seen = value;
  __asm__ volatile("xor %%edi, %%edi" ::: "rdi", "memory");
  if (seen)
    stop();
  return seen;
}

struct operations table = {1, sink, {0}, sink};
struct operations *volatile chosen = &table;

#if THROUGH_MEMORY
__attribute__((noinline)) int drive(struct operations *o) { return o->same(77) + o->pad; }
#elif THROUGH_REGISTER
__attribute__((noinline)) int drive(struct operations *o) {
  int (*run)(int) = o->run;
  return run(0) + run(77) + run(0);
}
#else
__attribute__((noinline)) int drive(struct operations *o) { return sink(o->pad + 76); }
#endif

int main(void) { return drive(chosen) + 1; }
