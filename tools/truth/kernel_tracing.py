"""A shadow stack for a kernel, from qemu's log of the blocks of code that it ran.

The log shows the code as the kernel had patched it. Nothing here reads the kernel's files.
"""

import re
from bisect import bisect_right
from typing import NamedTuple

LOG_ITEMS = "in_asm,exec,nochain"

_INSTRUCTION = re.compile(r"0x([0-9a-f]+):  ((?:[0-9a-f]{2} )+|[0-9a-f]{8}) *(\S*)")
_PASSED_THROUGH = re.compile(r"__x86_indirect_|__SCT__|__pfx_")
_RETURN_THUNK = re.compile(r".*_(return_thunk|safe_ret)$")
_INTERRUPT = re.compile(r"asm_sysvec_|irq_entries_start|spurious_entries_start")
_EXCEPTION = re.compile(r"asm_exc_")
# The stack below these is another task's, or the program's.
_FRESH_STACK = re.compile(r"entry_SYSCALL_64$|__switch_to_asm$|cpu_switch_to$|el0t_")


class Symbol(NamedTuple):
    address: int
    name: str
    module: str | None

    @property
    def function(self):
        return self.name.removesuffix(".cold")


class Symbols:
    """Rows in the form of System.map and /proc/kallsyms."""

    def __init__(self, text):
        rows = re.findall(r"^([0-9a-f]{16}) [tTwW] ([^\s$]+)(?:\s+\[(\w+)\])?$", text, re.M)
        self._rows = sorted(Symbol(int(at, 16), name, module or None) for at, name, module in rows)
        self._addresses = [row.address for row in self._rows]
        self._starts = {}
        for row in self._rows:
            self._starts.setdefault((row.name, row.module), []).append(row.address)

    def at(self, address):
        return self._rows[bisect_right(self._addresses, address) - 1]

    def names_at(self, address):
        start = self.at(address).address
        last = bisect_right(self._addresses, start)
        return {row.function for row in self._rows[max(0, last - 8) : last] if row.address == start}

    def means(self, address, name, offset, module):
        return address - offset in self._starts.get((name, module), ())

    def row_for(self, address):
        """A return address as the kernel would print it. None for the last symbol of all."""
        after = bisect_right(self._addresses, address - 1)
        if after == len(self._rows):
            return None
        start, name, module = self._rows[after - 1]
        row = f"{name}+{address - start:#x}/{self._addresses[after] - start:#x}"
        return row + (f" [{module}]" if module else "")


class Call(NamedTuple):
    """A call that has not returned."""

    return_address: int
    entered: tuple[int, ...]
    """An address in each function that has run since, in order. All but the last were erased."""


class _Block(NamedTuple):
    start: int
    end: int
    ending: str
    """`call`, `return`, `resume` or `other`."""


def _blocks(log):
    """The blocks that ran, in order."""
    known, listed, held = {}, None, None
    for line in log:
        if line.startswith("Trace "):
            if held is not None:
                yield held
            key = line[9 : line.index(" [")]
            if listed is not None:
                known[key], listed = _Block(*listed), None
            held = known.get(key)
        elif line.startswith("Stopped execution"):  # An interrupt came before the block could run.
            held = None
        elif line.startswith("cpu_io_recompile") and held:  # It was left before its end.
            held = held._replace(ending="other")
        elif line.startswith("IN:"):
            listed = None
        elif found := _INSTRUCTION.match(line):
            address, size = int(found[1], 16), len(found[2].replace(" ", "")) // 2
            ending = _ending(line[found.start(3) :]) if found[3] else listed[2]
            listed = (listed[0] if listed else address, address + size, ending)


def _ending(instruction):
    if re.match(r"(\w+ )?(call[lq]?|blr?)\s", instruction):
        return "call"
    if re.match(r"(\w+ )?ret[lq]?\s", instruction):
        return "return"
    return "resume" if re.match(r"(iretq|eret)\s", instruction) else "other"


def _kind_of(symbols, address):
    symbol = symbols.at(address)
    if symbol.name == "vectors":  # arm64's table: of each four entries, the first is for faults.
        offset = address - symbol.address
        return "passage" if offset % 0x80 else "interrupt" if offset % 0x200 else "exception"
    names = symbols.names_at(address)
    for kind, pattern in [("passage", _PASSED_THROUGH), ("return thunk", _RETURN_THUNK)]:
        if any(map(pattern.match, names)):
            return kind
    if _INTERRUPT.match(symbol.name):
        is_entry = address == symbol.address or symbol.name.endswith("_start")
        return "interrupt" if is_entry else "code"
    if address == symbol.address and _EXCEPTION.match(symbol.name):
        return "exception"
    return "fresh" if address == symbol.address and _FRESH_STACK.match(symbol.name) else "code"


def stacks_at_calls(log, symbols):
    """The stack, outermost first, each time that a call has arrived. Its bottom may be missing."""
    stack, interrupted, places = [], [], {}
    ending, after = "other", None
    for block in _blocks(log):
        pc = block.start
        if pc not in places:
            places[pc] = _kind_of(symbols, pc), symbols.at(pc).function
        kind, function = places[pc]
        if ending == "resume" and kind not in ("interrupt", "exception"):
            stack, ending, after = interrupted.pop() if interrupted else ([], "other", None)
        if kind in ("interrupt", "exception"):
            if ending != "resume":  # A fault leaves the end of its block undone.
                interrupted.append((stack, ending if kind == "interrupt" else "other", after))
            stack, ending = [], "other"
        if kind == "fresh":
            stack, interrupted, ending = [], [], "other"
        if kind == "return thunk":
            ending = "return"
        if kind in ("passage", "return thunk"):
            continue
        if ending == "call":
            stack.append(Call(after, (pc,)))
            yield stack
        elif ending == "return":
            while stack and stack.pop().return_address != pc:
                pass
        elif stack and function != places[stack[-1].entered[-1]][1]:
            stack[-1] = stack[-1]._replace(entered=(*stack[-1].entered, pc))
        ending, after = block.ending, block.end
