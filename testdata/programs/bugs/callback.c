#include "bug.h"

int (*volatile on_close)(const char *);

APART int notify(const char *name) {
    return on_close(name) + 1; /* BUG */
}
APART int close_session(const char *name) { return notify(name + 1); }

int main(int argc, char **argv) { return close_session(secret_of(argv)) > argc; }
