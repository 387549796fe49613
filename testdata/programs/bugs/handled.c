/* A crash handler hides the fault behind an abort of its own. */
#include <signal.h>
#include "bug.h"

const char *volatile motto = "constant";

APART void on_crash(int signal, siginfo_t *info, void *context) { abort(); }
APART int censor(char *text, const char *with) {
    *(volatile char *)text = *with; /* BUG */
    return text[1];
}
APART int publish(const char *text) { return censor((char *)motto, text); }

int main(int argc, char **argv) {
    struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, 0);
    return publish(secret_of(argv)) > argc;
}
