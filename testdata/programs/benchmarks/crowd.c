/* 200 threads that wait until the input ends. With an argument, two of them are deadlocked. */
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

enum { THREADS = 200 };
static pthread_mutex_t locks[2];
static pthread_barrier_t all_here;
static int deadlocks;
volatile int count;

KEEP int wait_for(long number) {
  int holds = deadlocks && number < 2;
  if (holds) pthread_mutex_lock(&locks[number]);
  pthread_barrier_wait(&all_here);
  return (holds ? pthread_mutex_lock(&locks[!number]) : pause()) + count;
}
KEEP int relay(long number) { count++; return wait_for(number); }
KEEP int serve(long number, int depth) { return (depth ? serve(number, depth - 1) : relay(number)) ^ count; }
static void *run(void *number) { count = serve((long)number, 12); return 0; }

int main(int argc, char **argv) {
  pthread_t thread;
  char letter;
  deadlocks = argc > 1;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_barrier_init(&all_here, 0, THREADS);
  for (long number = 0; number < THREADS - 1; number++) pthread_create(&thread, 0, run, (void *)number);
  pthread_barrier_wait(&all_here);
  return write(1, "ready\n", 6) < 0 || read(0, &letter, 1);
}
