/* Linked into every random program: PROGRAM ROUTE [report].
   ROUTE has a digit for each choice. With `report`, a crash prints glibc's backtrace. */
#include <execinfo.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

typedef unsigned long word;

static char unused[16];
const unsigned char *route;
volatile word *notes, sink;
volatile int *volatile nowhere;
char *volatile escaped = unused, *volatile escaped_link = unused + 8;
int (*volatile nothing)(void);
struct { long first, second; } any_pair = {11, 22};
jmp_buf jump_buffer;
long sorted[2];
int once;

void note(word value) { *notes++ = value; }

void jump_if(int condition) {
  if (condition)
    _longjmp(jump_buffer, 1);
}

void fill(volatile char *buffer, word size) {
  while (size--)
    buffer[size] = 'A';
}

static void report_crash(int number) {
  void *frames[100];
  backtrace_symbols_fd(frames, backtrace(frames, 100), 2);
  _exit(number);
}

/* The log's first word is where signal handlers return to, which no trace shows. */
static void note_signal_return(int number) { note((word)__builtin_return_address(0)); }

static void print_memory_map(void) {
  char text[4096];
  int map = open("/proc/self/maps", O_RDONLY);
  for (long size; (size = read(map, text, sizeof text)) > 0;)
    write(1, text, size);
}

__attribute__((constructor)) static void prepare(int count, char **words) {
  print_memory_map();
  if (count < 2)
    _exit(0);
  for (char *digit = words[1]; *digit; digit++)
    *digit -= '0';
  route = (unsigned char *)words[1];

  /* A shared mapping outlives the crash, and is written without a call. */
  int log = open("notes", O_RDWR | O_CREAT | O_TRUNC, 0644);
  ftruncate(log, 8192);
  notes = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, log, 0);
  mmap((void *)0x70000000, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
       -1, 0);

  if (count > 2) {
    signal(SIGSEGV, report_crash);
    signal(SIGABRT, report_crash);
    signal(SIGILL, report_crash);
    signal(SIGTRAP, report_crash);
  }
  /* This signal also tells stepper.c to start. */
  signal(SIGUSR2, note_signal_return);
  raise(SIGUSR2);
}
