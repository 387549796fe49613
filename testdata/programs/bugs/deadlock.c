/* Two threads take two mutexes in opposite orders, while others idle. A watchdog then kills it. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#include "bug.h"

pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t ready;

APART void *post(void *entry) {
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&ready);
    pthread_mutex_lock(&journal);
    return entry;
}
APART void *audit(void *entry) {
    pthread_mutex_lock(&journal);
    pthread_barrier_wait(&ready);
    pthread_mutex_lock(&ledger);
    return entry;
}
APART void *idle(void *nothing) {
    pthread_barrier_wait(&ready);
    for (;;) pause();
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    pthread_barrier_init(&ready, 0, 23);
    for (int n = 0; n < 20; n++) pthread_create(&thread, &small, idle, 0);
    pthread_create(&thread, &small, post, secret_of(argv));
    pthread_create(&thread, &small, audit, 0);
    pthread_barrier_wait(&ready);
    if (!fork()) {
        usleep(400000);
        _exit(kill(getppid(), SIGABRT));
    }
    return pthread_join(thread, 0) + argc;
}
