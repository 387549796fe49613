#include "bug.h"

volatile int samples;

static int mean(int total, int count) {
    return total / count; /* BUG */
}
APART int summarise(const char *text) { return mean(strlen(text), samples); }
APART int report(const char *text) { return summarise(text + 1); }

int main(int argc, char **argv) { return report(secret_of(argv)) > argc; }
