#include <assert.h>
#include "bug.h"

volatile int sink;

static int take(int count, int stock) {
    assert(count <= stock); /* BUG */
    return stock - count;
}
APART int descend(int depth, const char *order) {
    int left = depth ? descend(depth - 1, order) : take(strlen(order), sink);
    sink = left;
    return left;
}
APART int ship(int depth, const char *order) { return descend(depth, order + 1); }

int main(int argc, char **argv) { return ship(atoi(argv[2]), secret_of(argv)) > argc; }
