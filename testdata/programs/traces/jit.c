/* Runs x86-64 code that is in no file, and names it in a perf map in the current folder.
   With an argument, that code crashes. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char counts_down[] = "\x48\xff\xcf\x75\xfb\xc3"; /* dec %rdi; jnz back; ret */
static const char crashes[] = "\x0f\x0b";                     /* ud2 */

int main(int argc, char **argv) {
  char name[64], *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
  strcpy(code, argc > 1 ? crashes : counts_down);
  sprintf(name, "perf-%d.map", getpid());
  FILE *map = fopen(name, "w");
  fprintf(map, "%lx 6 made at run time\n", (long)code);
  fclose(map);
  ((void (*)(long))code)(300000000);
  return 0;
}
