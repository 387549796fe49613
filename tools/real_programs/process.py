"""A child process under ptrace."""

import ctypes
import os
import resource
import signal
import struct
from pathlib import Path

_TRACE_ME, _GO, _STEP, _GET_REGISTERS, _SET_REGISTERS, _SET_OPTIONS = 0, 7, 9, 12, 13, 0x4200
_TRACE_FORKS_AND_DIE_WITH_US = 0x100002
_CLONE, _CLONE_PARENT, _MADVISE, _DO_NOT_DUMP, _AT_ENTRY = 56, 0x8000, 28, 16, 9
_SYSCALL = b"\x0f\x05"
BREAKPOINT = b"\xcc"

# Their places in the kernel's `user_regs_struct`.
RAX, RDX, RSI, RDI, ORIGINAL_RAX, PC, SP = 10, 12, 13, 14, 15, 16, 19
_Registers = ctypes.c_uint64 * 27

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class EndedError(Exception):
    """The program exited, or got a signal."""


class Process:
    """Starts a command in a folder, and holds it at its entry, with its libraries loaded."""

    def __init__(self, command, folder):
        self.folder = folder
        self.pid = os.fork()
        if not self.pid:
            os.chdir(folder)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
            _ptrace(_TRACE_ME, 0, None, None)
            settings = {"PATH": os.environ["PATH"], "LD_BIND_NOW": "1", "PYTHONHASHSEED": "0"}
            os.execvpe(command[0], command, settings)
        os.waitpid(self.pid, 0)
        _ptrace(_SET_OPTIONS, self.pid, None, _TRACE_FORKS_AND_DIE_WITH_US)
        self.proc = Path(f"/proc/{self.pid}")
        self._memory = os.open(self.proc / "mem", os.O_RDWR)
        self._entry = dict(struct.iter_unpack("QQ", (self.proc / "auxv").read_bytes()))[_AT_ENTRY]
        first = self.replace(self._entry, BREAKPOINT)
        self.run_to_breakpoint()
        self.replace(self._entry, first)

    def read(self, address, size):
        return os.pread(self._memory, size, address)

    def replace(self, address, data):
        """Writes to its memory, and returns what was there."""
        before = self.read(address, len(data))
        os.pwrite(self._memory, data, address)
        return before

    def registers(self):
        found = _Registers()
        _ptrace(_GET_REGISTERS, self.pid, None, found)
        return found

    def step(self):
        self._resume(_STEP)
        return self.registers()

    def run_to_breakpoint(self):
        self._resume(_GO)
        registers = self.registers()
        registers[PC] -= len(BREAKPOINT)
        _ptrace(_SET_REGISTERS, self.pid, None, registers)
        return registers[PC]

    def leave_out_of_cores(self, start, size):
        self._call_kernel(_MADVISE, start, size, _DO_NOT_DUMP)

    def dump_core(self, path):
        """A copy of the process aborts, so the core is the kernel's own and the run goes on."""
        registers = self.registers()
        copy = self._call_kernel(_CLONE, _CLONE_PARENT | signal.SIGCHLD, 0, 0)
        os.waitpid(copy, 0)
        _ptrace(_SET_REGISTERS, copy, None, registers)
        _ptrace(_GO, copy, None, signal.SIGABRT)
        os.waitpid(copy, 0)
        next(self.folder.glob("core*")).rename(path)

    def kill(self):
        os.close(self._memory)
        if self.proc.exists():
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _call_kernel(self, number, *arguments):
        """The instruction stands briefly at the entry, which never runs again."""
        saved, registers = self.registers(), self.registers()
        registers[PC], registers[RAX], registers[ORIGINAL_RAX] = self._entry, number, 2**64 - 1
        registers[RDI], registers[RSI], registers[RDX] = arguments
        _ptrace(_SET_REGISTERS, self.pid, None, registers)
        before = self.replace(self._entry, _SYSCALL)
        is_forking = self._resume(_STEP) >> 16
        result = (self.step() if is_forking else self.registers())[RAX]
        self.replace(self._entry, before)
        _ptrace(_SET_REGISTERS, self.pid, None, saved)
        return result

    def _resume(self, how):
        _ptrace(how, self.pid, None, None)
        _, status = os.waitpid(self.pid, 0)
        if not os.WIFSTOPPED(status) or os.WSTOPSIG(status) != signal.SIGTRAP:
            raise EndedError
        return status
