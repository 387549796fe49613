/* Each way calls a handler through a writable pointer. The handler prints its name, and jumps to
   `sink`, which crashes. By then the pointer may hold another handler, which never ran. */
#include <string.h>
#include <unistd.h>

#include "../common.h"

struct machine;
typedef int (*handler)(struct machine *);
struct machine { long steps; handler state; };

volatile int zero, one = 1, trace;
static int *volatile nowhere;

KEEP int sink(int x) { return *nowhere = x; }
static KEEP void say(const char *name) { trace = write(1, name, strlen(name)); }

#define HANDLER(name, action) \
  static KEEP int name(struct machine *m) { say(#name); action; return sink(m->steps + __LINE__); }

HANDLER(last, )
HANDLER(steady, )
HANDLER(stores_field, m->state = last)
static KEEP void enter(struct machine *m, handler next) { m->state = next; }
HANDLER(asks_helper, enter(m, last))

extern const handler transitions[];
HANDLER(looks_up, m->state = transitions[one])
HANDLER(looks_up_too, m->state = transitions[zero])
const handler transitions[] = {looks_up, looks_up_too};

handler current;
HANDLER(sets_variable, current = last)
KEEP int relays(struct machine *m) { return current(m) + trace; }

KEEP int step(struct machine *m) { return m->state(m) + m->steps; }

KEEP int step_and_advance(struct machine *m, handler next) {
  handler now = m->state;
  m->state = next;
  return now(m) + m->steps;
}

KEEP int step_either(struct machine *a, struct machine *b, handler next) {
  handler now;
  if (zero)
    now = a->state, a->state = next, trace = 1;
  else
    trace = 2, now = b->state, b->state = next;
  return now(a) + a->steps + b->steps;
}

handler hooks[2];
int hooks_left;
KEEP int run_hooks(struct machine *m) {
  int sum = 0;
  while (hooks_left > 0)
    sum += hooks[--hooks_left](m);
  return sum;
}

/* Where the two paths meet, only the index tells which record the scratch register points to. */
#ifdef __x86_64__
int by_index(struct machine *all, long first, long second, long which);
__asm__(".text; .globl by_index; .type by_index, @function; by_index: .cfi_startproc\n"
        "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbx, 0\n"
        "push %r12; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %r12, 0\n"
        "push %rax; .cfi_adjust_cfa_offset 8\n"
        "mov %rdi, %rbx; test %rcx, %rcx; jz 1f\n"
        "mov %rsi, %r12; mov %r12, %rax; shl $4, %rax; jmp 2f\n"
        "1: mov %rdx, %r12; mov %r12, %rax; shl $4, %rax\n"
        "2: lea trace(%rip), %rdi; call *8(%rbx, %rax)\n"
        "ud2; .cfi_endproc; .size by_index, . - by_index");
#endif

struct machine machines[] = {{0, last}, {0, steady}};

int main(int count, char **words) {
  struct machine *m = &machines[zero];
#define WAY(name) if (!strcmp(words[1], name))
  WAY("steady") return step(&machines[one]) + 1;
  WAY("field") return enter(m, stores_field), step(m) + 1;
  WAY("helper") return enter(m, asks_helper), step(m) + 1;
  WAY("table") return enter(m, transitions[zero]), step(m) + 1;
  WAY("loop") return step_and_advance(&machines[one], last) + 1;
  WAY("either") return step_either(&machines[one], &machines[one], last) + 1;
  WAY("variable") return current = sets_variable, relays(m) + 1;
  WAY("countdown") return hooks[0] = last, hooks[1] = steady, hooks_left = 2, run_hooks(m) + 1;
#ifdef __x86_64__
  WAY("index") return by_index(machines, one, zero, one) + 1;
#endif
  return count;
}
