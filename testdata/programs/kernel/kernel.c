#include "kernel.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifndef RELEASE
#define RELEASE "6.1.0-small"
#endif
const char linux_banner[] = "Linux version " RELEASE " (nobody@nowhere)";
__attribute__((section("__param"), used)) static const int parameter = 1;

const char *ran[64];
int ran_count;
volatile int one = 1;

int main(int, char **);
extern char __executable_start[], etext[];

KEEP int dump_stack(void) {
  for (void **frame = __builtin_frame_address(0); (char *)frame[1] < etext; frame = *frame)
    printf("%lx ", (unsigned long)frame[1]);
  for (int n = 0; n < ran_count; n++)
    printf("\n%s", ran[n]);
  return 0;
}

#define TAIL(name, next) KEEP int name(void) { RAN(); return next(); }
#define CALL(name, next) KEEP int name(void) { RAN(); return next() + one; }

/* A system call. Every return is a jump to a thunk. */
#ifdef GROWN
KEEP int ksys_write(void) { RAN(); return dump_stack() + one * one * one * one * one * one * one; }
#else
CALL(ksys_write, dump_stack)
#endif
TAIL(sys_write, ksys_write)
KEEP int sys_call(void) { RAN(); return one ? sys_write() : -1; }
CALL(system_call, sys_call)

/* A call through a retpoline. */
CALL(read_page, dump_stack)
TAIL(file_read, read_page)
int (*volatile read_operation)(void) = file_read;
CALL(retpoline, read_operation)

/* A static call, whose trampoline leads to the first of these until it is set. */
CALL(idle_loop, dump_stack)
TAIL(default_idle, idle_loop)
TAIL(other_idle, idle_loop)
int __SCT__idle(void);
CALL(static_call, __SCT__idle)

/* Assembly has an alternative and a static key, which each choose between these. */
CALL(copy_done, dump_stack)
TAIL(copy_slowly, copy_done)
TAIL(copy_quickly, copy_done)
int copy_by_alternative(void), copy_by_key(void);
CALL(alternative_jump, copy_by_alternative)
CALL(static_key, copy_by_key)

#define ALTERNATIVE(old, new)                                                            \
  "1: " old "\n2: .pushsection .altinstr_replacement, \"ax\"\n3: " new "\n4: .popsection\n" \
  ".pushsection .altinstructions, \"a\"\n.long 1b - ., 3b - ., 0\n.byte 2b - 1b, 4b - 3b\n" \
  ".popsection\n"

CALL(clear_done, dump_stack)
TAIL(clear_slowly, clear_done)
TAIL(clear_quickly, clear_done)
KEEP int alternative_call(void) {
  RAN();
  asm volatile(ALTERNATIVE("call clear_slowly", "call clear_quickly")
               ::: "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory");
  return dump_stack == 0 || one ? one : puts("");
}

/* Until it is patched, a test of the processor's features runs in a section of its own. */
CALL(flush_done, dump_stack)
KEEP int flush(void) {
  RAN();
  asm goto(ALTERNATIVE(".byte 0xe9; .long 6f - . - 4", "")
           ".pushsection .altinstr_aux, \"ax\"\n6: testb $1, one(%%rip)\n"
           "jnz %l[present]\njmp %l[absent]\n.popsection" :::: present, absent);
present:
  return flush_done();
absent:
  return -1;
}
CALL(feature_test, flush)

/* The compiler does not know of this call, and no table lists it. */
KEEP int on_another_stack(void **top) {
  asm volatile("mov %%rsp, (%0); mov %0, %%rsp; call flush_done; pop %%rsp" :: "r"(top) : "memory");
  return dump_stack() + one;
}

/* What a module calls, and how it is called. */
CALL(exported_work, dump_stack)
TAIL(exported_wrapper, exported_work)
int (*volatile module_operation)(void);
CALL(module, module_operation)

static void write_branch(unsigned char *at, unsigned char opcode, void *target) {
  int distance = (unsigned char *)target - (at + 5);
  at[0] = opcode;
  memcpy(at + 1, &distance, 4);
}

static unsigned char *relative(void *field) { return (unsigned char *)field + *(int *)field; }

extern unsigned char __x86_indirect_thunk_rax[], alternatives_start[], alternatives_end[];
extern int __start___jump_table[];

__attribute__((section(".init.text"))) KEEP void apply_patches(void) {
  mprotect(__executable_start, etext - __executable_start, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (unsigned char *entry = alternatives_start; entry < alternatives_end; entry += 14) {
    unsigned char *site = relative(entry), *new = relative(entry + 4);
    memset(site, 0x90, entry[12]);
    if (entry[13])
      write_branch(site, new[0], relative(new + 1) + 4);
  }
  write_branch(relative(__start___jump_table), 0xe9, relative(__start___jump_table + 1));
  write_branch((unsigned char *)__SCT__idle, 0xe9, other_idle);
  unsigned char *call = (unsigned char *)retpoline;
  while (call[0] != 0xe8 || relative(call + 1) + 4 != __x86_indirect_thunk_rax)
    call++;
  memcpy(call, "\xff\xd0\x0f\x1f\x00", 5); /* call *%rax; nop */
}

int main(int count, char **words) {
  if (count > 2)
    apply_patches();
#define RUN(name) if (!strcmp(words[1], #name)) name();
  RUN(system_call) RUN(retpoline) RUN(static_call) RUN(alternative_jump) RUN(static_key)
  RUN(alternative_call) RUN(feature_test) RUN(module)
  return fflush(stdout) + !one;
}
