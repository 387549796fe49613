/* Suspends a stack in each way, prints what backtrace() saw just before, and crashes. */
#include <execinfo.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "../common.h"

/* Boost's own interface, which has C linkage. */
typedef struct { void *from, *data; } transfer;
transfer jump_fcontext(void *to, void *data) __attribute__((weak));
void *make_fcontext(void *top, size_t size, void (*entry)(transfer)) __attribute__((weak));

ucontext_t saved_ucontext, home;
jmp_buf saved_jmp_buf, never_saved;
void *saved_fcontext, *fcontext_home;
const char *kind;
volatile int counter = 41;

KEEP int suspend(int value) {
    void *stack[16];
    int count = backtrace(stack, 16);
    for (int n = 1; n < count; n++) dprintf(1, "%p\n", stack[n]);
    if (!strcmp(kind, "ucontext")) swapcontext(&saved_ucontext, &home);
    if (!strcmp(kind, "jmp_buf") && !setjmp(saved_jmp_buf)) abort();
    if (!strcmp(kind, "fcontext")) jump_fcontext(fcontext_home, 0);
    return counter + value;
}
KEEP int relay(int value) { return suspend(value + 1); }
KEEP void task(void) { counter = relay(6) + 1; }
KEEP void enter(transfer given) {
    fcontext_home = given.from;
    task();
    abort();
}

int main(int argc, char **argv) {
    size_t size = 1 << 18;
    char *stack = malloc(size);
    kind = argv[1];
    if (!strcmp(kind, "ucontext")) {
        getcontext(&saved_ucontext);
        saved_ucontext.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
        makecontext(&saved_ucontext, task, 0);
        swapcontext(&home, &saved_ucontext);
    }
    if (!strcmp(kind, "jmp_buf")) task();
    if (!strcmp(kind, "fcontext")) saved_fcontext = jump_fcontext(make_fcontext(stack + size, size, enter), 0).from;
    abort();
}
