#include "bug.h"

APART int decode(const char *packet) {
    if (*packet) __builtin_trap(); /* BUG */
    return packet[1];
}
APART int receive(const char *packet) { return decode(packet + 1); }

int main(int argc, char **argv) { return receive(secret_of(argv)) > argc; }
