#include "bug.h"

char *volatile buffer;

APART void release(void) {
    free(buffer); /* BUG */
}
APART void disconnect(void) { release(); }

int main(int argc, char **argv) {
    buffer = secret_of(argv);
    release();
    disconnect();
    return argc;
}
