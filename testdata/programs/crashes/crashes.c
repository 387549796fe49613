/* Crashes in the way that its argument names. Each way passes through a tail call. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "../common.h"

int *volatile nowhere;
volatile int counter;

KEEP int sink(int value) { return *nowhere = value; }
KEEP int relay(int value) { return sink(value + 1); }
KEEP int plain(void) { return relay(counter) + 1; }

KEEP void handler(int number) { counter = relay(number) + 1; }
KEEP int trap(void) { __builtin_trap(); }
KEEP int to_trap(void) { counter++; return trap(); }
KEEP int in_handler(void) {
    signal(SIGILL, handler);
    signal(SIGTRAP, handler);
    return to_trap() + 1;
}

int (*volatile hook)(int);
KEEP int null_call(void) { return hook(counter) + 1; }

KEEP int in_vdso(void) { return clock_gettime(CLOCK_MONOTONIC_COARSE, (void *)8) + 1; }

/* The stack runs out in a prologue, or at a call. */
KEEP int descend(int depth);
KEEP int again(int depth) { return descend(depth + 1); }
KEEP int descend(int depth) { return counter = again(depth) + depth; }
KEEP int overflow(void) { return descend(0) + 1; }

KEEP int smash(void) {
    void **frame = __builtin_frame_address(0);
    ((void *volatile *)frame)[1] = (void *)0x4141414141414141;
    return relay(counter) + 1;
}

/* Only a register that the callee preserves tells which of these two was called. */
KEEP int left(int value) { return sink(value + 2); }
KEEP int right(int value) { return sink(value + 3); }
int (*volatile sides[])(int) = {left, right};
KEEP int repeat(int (*step)(int)) {
    for (;;) counter += step(counter);
}
KEEP int by_register(void) { return repeat(sides[1]) + 1; }

struct task { long id; int (*run)(int); } task = {1, left};
KEEP int perform(struct task *given) { return given->run(counter) + given->id; }
KEEP int by_memory(void) {
    task.run = sides[1];
    return perform(&task) + 1;
}

pthread_barrier_t started;
KEEP void *idle(void *unused) {
    pthread_barrier_wait(&started);
    for (;;) pause();
}
KEEP int threads(void) {
    pthread_t thread;
    pthread_barrier_init(&started, 0, 3);
    pthread_create(&thread, 0, idle, 0);
    pthread_create(&thread, 0, idle, 0);
    pthread_barrier_wait(&started);
    usleep(50000);
    return relay(counter) + 1;
}

#define WAY(name) if (!strcmp(argv[1], #name)) counter = name();
int main(int argc, char **argv) {
    WAY(plain) WAY(in_handler) WAY(null_call) WAY(in_vdso) WAY(overflow) WAY(smash)
    WAY(by_register) WAY(by_memory) WAY(threads)
    return 0;
}
