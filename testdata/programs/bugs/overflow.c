#include <stdio.h>
#include "bug.h"

volatile int limit = -1;
APART int parse_list(int depth, const char *text);

APART int parse_value(int depth, const char *text) {
    char label[3000];
    snprintf(label, sizeof label, "%d %s", depth, text);
    return depth == limit ? 0 : parse_list(depth + 1, text) ^ label[1];
}
APART int parse_list(int depth, const char *text) { return parse_value(depth, text) ^ limit; }

int main(int argc, char **argv) { return parse_list(argc, secret_of(argv)) > 0; }
