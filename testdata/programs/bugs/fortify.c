#undef _FORTIFY_SOURCE
#define _FORTIFY_SOURCE 2
#include "bug.h"

char user[8];

APART int remember(const char *name) {
    strcpy(user, name); /* BUG */
    return user[2];
}
APART int log_in(const char *name) { return remember(name + 1); }

int main(int argc, char **argv) { return log_in(secret_of(argv)) > argc; }
