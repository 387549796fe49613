/* Crashes that look like another kind, or hide their cause. The first argument picks one. */
#include <cassert>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/select.h>
#include <unistd.h>

#define APART extern "C" __attribute__((noipa))

enum Mode { SLOW = -1, FAST = 7 };
struct Counters { long hits, misses; } counters;
volatile int minus_one = -1, zero;
int *volatile nowhere;
pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;

APART void again(int number) { raise(number); }
APART void faulty_handler(int) { *nowhere = 1; }
APART void asserting_handler(int) { assert(zero); }
APART void farewell() { abort(); }
APART void handle(int number, void (*handler)(int)) {
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESETHAND | SA_NODEFER;
    sigaction(number, &action, 0);
}
APART void again_later(int number) { signal(number, SIG_DFL), raise(number); }
APART void handle_elsewhere(int number) {
    stack_t stack = {malloc(1 << 16), 0, 1 << 16};
    struct sigaction action = {};
    action.sa_handler = again_later;
    action.sa_flags = SA_ONSTACK | SA_SIGINFO;
    sigaltstack(&stack, 0), sigaction(number, &action, 0);
}
APART void *watch(void *thread) {
    while (!zero) {}
    pthread_kill((pthread_t)thread, SIGSEGV);
    return 0;
}
APART void spin() {
    pthread_t watcher;
    pthread_create(&watcher, 0, watch, (void *)pthread_self());
    for (;;) zero = 1;
}
APART void rethrow() { throw; }
APART int panic() { return *nowhere; }
extern "C" long __fdelt_chk(long);
APART long mark(long descriptor) { return __fdelt_chk(descriptor) + 1; }
APART int poke(int *at) { return *at = 1; }
APART int enter(int (*function)()) { return function() + 1; }
APART int divide(int a, int b) { return a / b; }
APART int measure(const char *text) { return strlen(text) + 1; }
APART void toss() { throw 42; }
APART void promise() noexcept { toss(); }
APART void replace() {
    try { toss(); } catch (int) { throw std::out_of_range("replaced"); }
}
APART void relay() { std::rethrow_exception(std::make_exception_ptr(std::length_error("kept"))); }
APART void give_up() {
    try { toss(); } catch (int) {}
    std::terminate();
}
APART void give_up_handling() {
    try { toss(); } catch (int) { std::terminate(); }
}
APART void *bark(void *) { return usleep(200000), kill(getpid(), SIGABRT), pause(), nullptr; }
APART void set_watchdog() {
    pthread_t watchdog;
    pthread_create(&watchdog, 0, bark, 0);
}
APART long parse(const char *text) { return strtol(text, 0, 10) + 1; }
APART void relock(const timespec *until) {
    pthread_mutex_lock(&first);
    until ? pthread_mutex_timedlock(&first, until) : pthread_mutex_lock(&first);
    zero = 0;
}
APART void be_sent(int number) {
    if (!fork()) _exit(usleep(200000) + kill(getppid(), number));
}
APART int typed(Mode mode, bool on, void (*done)(), long *count, const char *name) {
    return poke(nowhere) + mode + on + !done + !count + *name;
}

int main(int, char **argv) {
    std::string which = argv[1];
    timespec later = {time(0) + 60, 0};
    if (which == "wild") poke((int *)0xdeadbeefdeadbeef);
    if (which == "far") poke((int *)0x123456780);
    if (which == "wild-call") enter((int (*)())0xdeadbeefdeadbeef);
    if (which == "data-call") enter((int (*)())&counters);
    if (which == "quotient") divide(INT_MIN, minus_one);
    if (which == "library") measure((char *)nowhere);
    if (which == "raised") raise(SIGSEGV);
    if (which == "sent") be_sent(SIGSEGV), pause();
    if (which == "raised-again") handle(SIGSEGV, again), poke(nowhere);
    if (which == "raised-later") signal(SIGSEGV, again_later), poke(nowhere);
    if (which == "raised-elsewhere") handle_elsewhere(SIGSEGV), poke(nowhere);
    if (which == "divided-later") signal(SIGFPE, again_later), divide(1, zero);
    if (which == "watched") spin();
    if (which == "bare-throw") rethrow();
    if (which == "panic") panic();
    if (which == "descriptor") mark(FD_SETSIZE);
    if (which == "faulty-handler") handle(SIGUSR1, faulty_handler), raise(SIGUSR1);
    if (which == "second-fault") handle(SIGSEGV, faulty_handler), poke((int *)0x123456780);
    if (which == "asserting-handler") handle(SIGUSR1, asserting_handler), raise(SIGUSR1);
    if (which == "hook") std::set_terminate(farewell), toss();
    if (which == "noexcept") promise();
    if (which == "replaced") replace();
    if (which == "relayed") relay();
    if (which == "terminate") give_up();
    if (which == "terminate-handling") give_up_handling();
    if (which == "number") parse((char *)nowhere);
    if (which == "watchdog") set_watchdog(), relock(0);
    if (which == "relock") be_sent(SIGQUIT), relock(0);
    if (which == "timed") be_sent(SIGQUIT), relock(&later);
    if (which == "typed") typed(SLOW, true, farewell, &counters.misses, argv[1]);
}
