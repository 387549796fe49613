/* stepper TRACE PROGRAM ARGUMENT...: runs an x86-64 program, and writes to TRACE the address of
   each instruction from its first SIGUSR2 to its crash. The crash then takes its usual course. */
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
  pid_t child = fork();
  if (!child) {
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
      execv(words[2], words + 2);
    perror("stepper");
    _exit(1);
  }
  FILE *trace = fopen(words[1], "wb");
  int status, is_stepping = 0;
  while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    long number = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
    is_stepping |= number == SIGUSR2;
    if (!is_stepping) {
      ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_EXITKILL);
      ptrace(PTRACE_CONT, child, 0, number);
      continue;
    }
    long address = ptrace(PTRACE_PEEKUSER, child, offsetof(struct user, regs.rip), 0);
    fwrite(&address, sizeof address, 1, trace);
    int is_crash = number && number != SIGUSR1 && number != SIGUSR2;
    ptrace(is_crash ? PTRACE_DETACH : PTRACE_SINGLESTEP, child, 0, number);
  }
  return fclose(trace) != 0;
}
