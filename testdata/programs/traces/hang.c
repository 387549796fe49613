/* Hangs in `sink`, in the way that its argument names, and prints a line once it is about to. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "chain.h"

static const char *way;
static pthread_mutex_t *locks;
static pthread_barrier_t all_here;
static __thread long own;
static volatile sig_atomic_t signals;

static inline void fail(void) {
  if (!strcmp(way, "deadlock")) pthread_mutex_lock(&locks[own]);
  if (pthread_barrier_wait(&all_here)) write(1, "ready\n", 6);
  if (!strcmp(way, "deadlock")) pthread_mutex_lock(&locks[!own]);
  /* A parent cannot be stopped until the child of its vfork ends. */
  if (!strcmp(way, "vfork") && own && !vfork()) prctl(PR_SET_PDEATHSIG, SIGKILL), pause(), _exit(0);
  if (!strcmp(way, "leaderless") && !own) pthread_exit(0);
  for (char letter; read(0, &letter, 1) > 0;) dprintf(1, "%d\n", signals);
}

static void *run(void *number) { own = (long)number; return (void *)(long)(work(1) + 1); }
static void note(int signal) { signals++; }

int main(int argc, char **argv) {
  pthread_t thread;
  way = argv[1];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  signal(SIGRTMIN, note);
  locks = calloc(1 << 16, sizeof *locks); /* Far from any stack or global. */
  pthread_barrier_init(&all_here, 0, 2);
  pthread_create(&thread, 0, run, (void *)1);
  return work(argc) + 1;
}
