/* Preloaded into a tracer. Keeps in the file $STOPWATCH the mean seconds for which a thread has stood
   still: from each request to stop until it is detached, or the tracing thread ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ATTACH = 16, DETACH = 17, INTERRUPT = 0x4207, SLOTS = 1 << 16 };
static double since[SLOTS], total[SLOTS];
static long (*real)(long, long, long, long);
static pthread_key_t tracing;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void let_go(int slot, double moment) {
  if (since[slot]) total[slot] += moment - since[slot], since[slot] = 0;
}

static void report(void *unused) {
  double sum = 0, count = 0, moment = now();
  for (int slot = 0; slot < SLOTS; slot++) {
    let_go(slot, moment);
    sum += total[slot], count += total[slot] > 0;
  }
  FILE *file = fopen(getenv("STOPWATCH"), "w");
  fprintf(file, "%f", count ? sum / count : 0);
  fclose(file);
}

__attribute__((destructor)) static void finish(void) { if (real) report(0); }

long ptrace(long request, long task, long address, long data) {
  if (!real) real = dlsym(RTLD_NEXT, "ptrace"), pthread_key_create(&tracing, report);
  pthread_setspecific(tracing, &tracing);
  request = (int)request;
  if (request == ATTACH || request == INTERRUPT) since[task % SLOTS] = now();
  if (request == DETACH) let_go(task % SLOTS, now());
  return real(request, task, address, data);
}
