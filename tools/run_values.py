"""Runs a program, and holds its call-site values and `callsites verify` to what was really passed.

usage: run_values.py PROGRAM [ARGUMENT...]     (x86-64, one thread, DWARF in the file)

Under ptrace, it notes the argument registers at each call. It evaluates the entry's expressions
as a debugger does, with the registers and memory of a later moment: when the callee returns.
pyelftools reads the DWARF, so nothing but the findings comes from callsites.
"""

import ctypes
import json
import operator
import os
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from typing import NamedTuple

from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.elf.elffile import ELFFile
from plant_faults import RETURN_PC, SITE_TAGS, TAIL, VALUE, attribute, function_of

WATCHED_ENTRIES = 12
"""How many activations of each function are watched."""
TRACE_ME, CONTINUE, STEP, GET_REGISTERS, SET_REGISTERS = 0, 7, 9, 12, 13
# The place in user_regs_struct of each register, by its DWARF number.
PLACES = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
RSP, RIP, WORD = 7, 16, 1 << 64
ARITHMETIC = {
    "plus": operator.add,
    "minus": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "shra": lambda value, count: ((value ^ WORD // 2) - WORD // 2) >> count,
}
LIBC = ctypes.CDLL(None)
LIBC.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Site(NamedTuple):
    offset: int
    end: int
    function: int
    frame_base: list
    is_tail: bool
    values: dict[int, list]
    """By register."""


class Call(NamedTuple):
    site: Site
    at_entry: list[int]
    passed: list[int]


def read_sites(path):
    """By the address of their instructions, which objdump finds."""
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", path], text=True)
    rows = (line.partition(":\t") for line in listing.splitlines())
    starts = [int(address, 16) for address, separator, _ in rows if separator]
    before = dict(zip(starts[1:], starts, strict=False))
    sites = {}
    with open(path, "rb") as file:
        for unit in ELFFile(file).get_dwarf_info().iter_CUs():
            for die in (die for die in unit.iter_DIEs() if die.tag in SITE_TAGS):
                start, end = attribute(die, ["DW_AT_call_pc"]), attribute(die, RETURN_PC)
                address = start.value if start else before.get(end.value)
                if address and (
                    site := _site(die, end and end.value, DWARFExprParser(unit.structs).parse_expr)
                ):
                    sites[address] = site
    return sites


def _site(die, end, parse):
    function, values = function_of(die), {}
    for parameter in die.iter_children():
        location, value = attribute(parameter, ["DW_AT_location"]), attribute(parameter, VALUE)
        if location and value and 0x50 <= location.value[0] < 0x60:
            values[location.value[0] - 0x50] = parse(value.value)
    entry, base = attribute(function, ["DW_AT_low_pc"]), attribute(function, ["DW_AT_frame_base"])
    if not (values and entry and base):
        return None
    return Site(die.offset, end, entry.value, parse(base.value), bool(attribute(die, TAIL)), values)


class Run:
    def __init__(self, command):
        self.path = os.path.realpath(command[0])
        self.pid = os.fork()
        if not self.pid:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            LIBC.ptrace(TRACE_ME, 0, None, None)
            os.execv(self.path, command)
        os.waitpid(self.pid, 0)
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)
        with open(self.path, "rb") as file, open(f"/proc/{self.pid}/maps") as maps:
            is_moved = ELFFile(file)["e_type"] == "ET_DYN"
            self.bias = int(maps.readline().partition("-")[0], 16) if is_moved else 0
        self.covered = {}
        """The byte under each breakpoint."""
        self.samples = defaultdict(list)
        """By entry and register: what a debugger would show, and what was passed."""

    def read(self, address, size=8):
        return int.from_bytes(os.pread(self.memory, size, address), "little")

    def arm(self, address):
        if address not in self.covered:
            self.covered[address] = os.pread(self.memory, 1, address)
            os.pwrite(self.memory, b"\xcc", address)

    def disarm(self, address):
        if address in self.covered:
            os.pwrite(self.memory, self.covered.pop(address), address)

    def stops(self):
        """The registers at each breakpoint, which stays armed if `self.keeps` is then set."""
        state, number = (ctypes.c_uint64 * 27)(), 0
        while True:
            LIBC.ptrace(CONTINUE, self.pid, None, number)
            status = os.waitpid(self.pid, 0)[1]
            if not os.WIFSTOPPED(status):
                return
            LIBC.ptrace(GET_REGISTERS, self.pid, None, state)
            address, number = state[PLACES[RIP]] - 1, os.WSTOPSIG(status)
            if number == signal.SIGTRAP and address in self.covered:
                state[PLACES[RIP]], number = address, 0
                LIBC.ptrace(SET_REGISTERS, self.pid, None, state)
                self.disarm(address)
                yield [state[place] for place in PLACES]
                if self.keeps:
                    self.disarm(address)
                    LIBC.ptrace(STEP, self.pid, None, None)
                    os.waitpid(self.pid, 0)
                    self.arm(address)

    def watch(self, sites):
        sites = {address + self.bias: site for address, site in sites.items()}
        entered, active = Counter({site.function + self.bias: 0 for site in sites.values()}), []
        returns = defaultdict(dict)
        for address in [*entered, *sites]:
            self.arm(address)
        for registers in self.stops():
            here, stack = registers[RIP], registers[RSP]
            for call in returns[here].pop(stack, []):
                self.compare(call, registers)
            returns[here] = {at: calls for at, calls in returns[here].items() if at > stack}
            active = [each for each in active if each[RSP] >= stack + (here in entered)]
            self.keeps = bool(returns[here])
            if here in entered:
                entered[here] += 1
                active.append(registers)
                self.keeps |= entered[here] <= WATCHED_ENTRIES
            site = sites.get(here)
            if site and entered[site.function + self.bias] <= WATCHED_ENTRIES and active:
                address, then = self.return_of(site, registers)
                self.keeps |= len(self.samples[site.offset, next(iter(site.values))]) < 3
                if active[-1][RIP] == site.function + self.bias:
                    returns[address].setdefault(then, []).append(Call(site, active[-1], registers))
                    self.arm(address)
        return self.samples

    def return_of(self, site, registers):
        """Where the callee returns to, and the stack pointer then."""
        if site.is_tail:
            return self.read(registers[RSP]), registers[RSP] + 8
        return site.end + self.bias, registers[RSP]

    def compare(self, call, registers):
        now = list(registers)
        now[RSP] = call.passed[RSP]
        for register, expression in call.site.values.items():
            try:
                shown = self.evaluate(expression, call, now)
            except (LookupError, OSError, OverflowError):
                continue
            self.samples[call.site.offset, register].append((shown, call.passed[register]))

    def evaluate(self, expression, call, now):
        """Raises LookupError for an operation that is not known here."""
        stack = []
        for operation in expression:
            name, operands = operation.op_name.removeprefix("DW_OP_"), operation.args
            if 0x30 <= operation.op < 0x50:
                value = operation.op - 0x30
            elif 0x50 <= operation.op < 0x90:
                value = now[(operation.op - 0x50) % 32] + sum(operands)
            elif 0x08 <= operation.op <= 0x11:
                value = operands[0]
            elif name == "addr":
                value = operands[0] + self.bias
            elif name == "call_frame_cfa":
                value = call.at_entry[RSP] + 8
            elif name == "fbreg":
                value = self.evaluate(call.site.frame_base, call, now) + operands[0]
            elif name.endswith("entry_value"):
                value = self.evaluate(operands[0], call, call.at_entry)
            elif name in ("deref", "deref_size"):
                value = self.read(stack.pop(), *operands)
            elif name in ("not", "plus_uconst"):
                value = stack.pop() + operands[0] if operands else ~stack.pop()
            else:
                value = ARITHMETIC[name](stack.pop(-2), stack.pop())
            stack.append(value % WORD)
        return stack[-1]


def is_alike(shown, passed):
    """The parameter's type is not known here, so the bits above a narrow one are let off."""
    if (shown - passed) % (1 << 32) == 0:
        return True
    small = min(shown, passed) % (1 << 32)
    return any(small < size and (shown - passed) % size == 0 for size in (1 << 8, 1 << 16))


def trial(command):
    """For each call site that ran: whether a value was seen to be wrong, and the rules it broke."""
    path = command[0]
    verify = [sys.executable, "-m", "callsites", "verify", "--format=json", "--select=values", path]
    rules = defaultdict(set)
    for finding in json.loads(subprocess.run(verify, capture_output=True).stdout)["findings"]:
        rules[int(finding["die_offset"], 16)].add(finding["rule"])
    is_wrong = defaultdict(bool)
    for (offset, _), samples in Run(command).watch(read_sites(path)).items():
        if samples:
            is_wrong[offset] |= not all(is_alike(*sample) for sample in samples)
    return {offset: (wrong, rules[offset]) for offset, wrong in is_wrong.items()}


def main():
    groups = defaultdict(list)
    for offset, (is_wrong, rules) in trial(sys.argv[1:]).items():
        verdict = ", ".join(sorted(rules)) or "no finding"
        groups["seen wrong" if is_wrong else "seen right", verdict].append(hex(offset))
    for (seen, verdict), offsets in sorted(groups.items()):
        print(f"{seen}, {verdict}: {len(offsets)} sites, such as {' '.join(offsets[:4])}")


if __name__ == "__main__":
    main()
