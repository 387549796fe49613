#include "bug.h"

volatile int length = 72;

APART void fill(volatile char *to, const char *from) {
    for (int n = 0; n < length; n++) to[n] = from[n % 8];
}
APART int greet(const char *name) {
    char line[16];
    fill(line, name);
    return line[3];
}
APART int welcome(const char *name) { return greet(name + 1); }

int main(int argc, char **argv) { return welcome(secret_of(argv)) > argc; }
