/* Each function writes down what it was passed, and the last one crashes. */
#include <stdio.h>
#include <stdlib.h>

#include "../common.h"

#define NUMBER(name) dprintf(1, "%s %s %ld\n", __func__, #name, (long)name)
#define POINTER(name) dprintf(1, "%s %s %p\n", __func__, #name, (void *)name)

int *volatile nowhere;
volatile int seed = 40;
long table[4];

KEEP int last(int code, long *row) {
    NUMBER(code), POINTER(row);
    return *nowhere = seed;
}
KEEP int second(long size, int code, unsigned char flag) {
    NUMBER(size), NUMBER(code), NUMBER(flag);
    return last(code - 1, table + 1);
}
KEEP int first(int code, const char *text) {
    NUMBER(code), POINTER(text);
    return second(1L << 40, code, 200);
}
KEEP int assigns(int turns, long total) {
    NUMBER(turns), NUMBER(total);
    while (turns-- > seed) total += turns * seed;
    return first(-7, "text") + turns + total;
}
KEEP int many(int a, int b, int c, int d, int e, int f, int g, int h, int i) {
    NUMBER(a), NUMBER(b), NUMBER(c), NUMBER(d), NUMBER(e), NUMBER(f), NUMBER(g), NUMBER(h), NUMBER(i);
    return assigns(a + 50, seed) + b;
}
KEEP int falls_through(int choice, int kept) {
    NUMBER(choice), NUMBER(kept);
    switch (choice) {
    case 0: seed++;
    case 1: kept = seed;
    case 2: seed += 2;
    case 3: seed--;
    case 4: return many(1, seed, 3, 4, 5, 6, 7, 8, 9) + kept;
    case 5: return 3;
    }
    return 0;
}
KEEP int mixed(double ratio, short small, void *handle) {
    NUMBER(small), POINTER(handle);
    return falls_through(seed - 39, seed * 3) + (ratio > 1) + (handle != 0);
}
int main(int argc, char **argv) {
    NUMBER(argc), POINTER(argv);
    return mixed(2.5, -3, malloc(8)) + 1;
}
