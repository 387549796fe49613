"""Replays a trace of instructions beside a shadow stack, to learn the stack at its end.

Unlike `truth.recording` it follows exceptions, longjmp and signals, and knows a folded function by
all of its names.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

_GENERATED = re.compile(r"(?:fn|Node)\d\d|^main\b")


def generated_name(text):
    """The generated function that a symbol or a printed name stands for, or None."""
    match = _GENERATED.search(text)
    return match and match[0]


@dataclass
class Run:
    """A stay in the code of one function, from a call or a jump until the next jump out of it."""

    entry: int
    symbols: tuple[str, ...]
    last: int = 0
    """The last instruction executed: in an erased function, the jump."""
    last_size: int = 0
    names: list[str] = field(default_factory=list)
    """The generated functions that have this code."""
    readings: list[dict] = field(default_factory=list)
    """What it may be in the source's terms; see `pairing`."""


@dataclass
class Frame:
    return_address: int | None
    runs: list[Run] = field(default_factory=list)
    """Outermost first. Tail calls have erased all but the last."""
    address: int = 0
    """The pc, or where it will go on."""


class _Step(NamedTuple):
    address: int
    size: int = 0
    kind: str = ""
    entry: int | None = None
    symbols: tuple[str, ...] = ()
    code: str = "unknown"
    """The kind of its piece."""
    is_generated: bool = False


def _step_at(process, address):
    binary = process.binary_at(address)
    if binary is None:
        return _Step(address)
    bias = process.bias(binary)
    size, kind = binary.instruction_at(address - bias)
    piece = binary.piece_at(address - bias)
    if piece is None:
        return _Step(address, size, kind)
    if piece.kind == "stub" and not any("_dl_" in symbol for symbol in piece.symbols):
        kind = ""  # The call and the return of a retpoline amount to a jump.
    is_generated = binary in process.own and any(map(generated_name, piece.symbols))
    return _Step(address, size, kind, piece.start + bias, piece.symbols, piece.kind, is_generated)


def _names(step):
    return sorted({generated_name(s) for s in step.symbols if step.is_generated} - {None})


def stack_at_crash(process, trace, signal_handler, signal_return):
    """The frames from the caller of `main` to the crash. The first has no runs, being untraced.

    `signal_handler` is the name of the program's handler, and `signal_return` where it returns to.
    """
    step_at = cache(lambda address: _step_at(process, address))
    start = trace.index(process.address_of("main"))
    while step_at(trace[start]).kind != "call":
        start -= 1
    stack, previous = [Frame(None)], step_at(trace[start])
    for step in map(step_at, trace[start + 1 :]):
        is_entry = step.address == step.entry
        if is_entry and "report_crash" in step.symbols:
            break
        following = previous.address + previous.size
        if is_entry and _is_signal(previous, step, signal_handler):
            stack[-1].address = _interrupted_at(previous)
            stack += [Frame(None, address=signal_return), Frame(signal_return)]
        elif previous.kind == "call" and (is_entry or step.address != following):
            stack[-1].address = following
            stack.append(Frame(following))
        elif not is_entry and step.address != following:
            _unwind(stack, previous, step)
        elif is_entry and previous.kind == "return" and stack[-1].runs:
            # An IFUNC resolver has returned to the untraced loader, which jumps to its result.
            stack[-1].runs.pop()
        _enter(stack[-1], step)
        previous = step
    stack[-1].address = _interrupted_at(previous)
    return stack


def _is_signal(previous, step, signal_handler):
    """Whether the kernel entered this function. A twin of the handler can be called as well."""
    is_sudden = previous.kind != "call" and previous.code == "function"
    is_in_raise = not previous.symbols or any("pthread_kill" in s for s in previous.symbols)
    return is_sudden and is_in_raise and signal_handler in _names(step)


def _interrupted_at(step):
    return step.address + step.size if step.kind == "system call" else step.address


def _unwind(stack, previous, step):
    """Drops the frames that end with a transfer into the middle of a function."""
    depths = range(len(stack) - 1, 0, -1)
    if previous.kind == "return" or previous.code == "stub":
        for depth in depths:
            if stack[depth].return_address == step.address:
                del stack[depth:]
                return
    if step.is_generated and not previous.is_generated and previous.code != "stub":
        # A landing pad, or the second return of setjmp. Both are in the thrower's own caller.
        for depth in depths:
            if stack[depth].runs and set(stack[depth].runs[-1].names) & set(_names(step)):
                del stack[depth + 1 :]
                return


def _enter(frame, step):
    if step.code == "stub":
        return
    entry = step.address if step.entry is None else step.entry
    if not frame.runs or (step.code != "cold" and frame.runs[-1].entry != entry):
        frame.runs.append(Run(entry, step.symbols, names=_names(step)))
    frame.runs[-1].last, frame.runs[-1].last_size = step.address, step.size
