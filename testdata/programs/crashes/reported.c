/* For tools that report a stack: glibc's own, the sanitizers and perf. */
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common.h"

volatile int counter;
const char *way;
char *volatile block;

KEEP int sink(int value) {
    void *stack[16];
    if (!strcmp(way, "fd")) backtrace_symbols_fd(stack, backtrace(stack, 16), 1);
    if (!strcmp(way, "strings")) {
        int count = backtrace(stack, 16);
        char **lines = backtrace_symbols(stack, count);
        for (int n = 0; n < count; n++) puts(lines[n]);
    }
    if (!strcmp(way, "overflow")) block[value + 20] = 1;
    if (!strcmp(way, "undefined")) counter = value + 0x7fffffff;
    if (!strcmp(way, "spin"))
        for (long n = 0; n < 100000000; n++) counter++;
    return counter;
}
#define PLAIN KEEP __attribute__((no_sanitize("thread", "undefined")))
PLAIN int relay(int value) { return sink(value | 1); }
PLAIN int gate(int value) { return relay(value | 2); }
KEEP int work(void) { return gate(counter) ^ 1; }

int main(int argc, char **argv) {
    way = argv[1];
    block = malloc(8);
    counter = work();
    return 0;
}
