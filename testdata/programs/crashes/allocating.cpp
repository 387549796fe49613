// `work` calls `grab`. It could also have reached it through `never_ran`, by tail calls.
#include <stdlib.h>

#include "../common.h"

volatile int counter;
char *volatile block;

extern "C" {
KEEP int grab(void) { return (block = (char *)malloc(8)) != 0; }
KEEP int never_ran(void) { counter = 2; return grab(); }
KEEP int work(void) { return counter ? never_ran() : (grab() ? counter : 3); }
KEEP char *make(void) { return new char; }
KEEP void drop(char *given) { operator delete(given); }
}

int main(int argc, char **argv) {
    if (argc == 1) return work() + block[9];
    block = make();
    drop(block);
    return *block;
}
