"""Samples one run. Each sample is a core, a Sentry event, and the truth about its last frames.

To step through a whole run would take hours, and would see the same calls again and again. So each
call gets a breakpoint that fires once, and the program is stepped only while it meets new calls.
"""

import contextlib
import json
import random
import re
from dataclasses import asdict, dataclass, field

import capstone
from truth.images import STUB, Function, load_elf
from truth.judging import event_for

from real_programs.process import BREAKPOINT, PC, SP, EndedError, Process

_STEPS_AFTER_A_NEW_CALL = 250
_SHARE_WITHOUT_TAIL_CALLS = 0.01  # These samples can only catch an invented frame.
_MOST_STEPS_BEFORE_SAMPLE = 20


@dataclass
class _Frame:
    return_address: int
    stack_at_entry: int
    function: Function | None = None
    address: int = 0
    erased: list[tuple[Function, int]] = field(default_factory=list)
    """Each function that left by a jump, and that jump, oldest first."""

    def kind(self):
        return (self.return_address, self.function, frozenset(each for each, _ in self.erased))


def record(command, folder, samples, rate):
    """`rate` is the chance that a chain of tail calls is sampled when it is first seen."""
    folder.mkdir(parents=True)
    recorder = _Recorder(Process([str(word) for word in command], folder), rate)
    with contextlib.suppress(EndedError):
        while recorder.count < samples:
            recorder.follow(recorder.process.run_to_breakpoint(), samples)
    recorder.process.kill()
    return recorder.count


class _Recorder:
    def __init__(self, process, rate):
        self.process, self.count = process, 0
        self._rate, self._chance, self._seen = rate, random.Random(1), set()
        starts, maps = {}, (process.proc / "maps").read_text()
        for start, end, access, path in re.findall(r"^(\w+)-(\w+) (\S+) .* (/.*)$", maps, re.M):
            starts.setdefault(path, int(start, 16))
            if "x" in access:  # A core would have the breakpoints in it.
                process.leave_out_of_cores(int(start, 16), int(end, 16) - int(start, 16))
        self._images = [load_elf(path, start) for path, start in starts.items()]
        self._calls, self._returns = set(), set()
        decode = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite
        pieces = (piece for image in self._images for piece in image.pieces if piece[2] != STUB)
        for start, end, _ in pieces:
            for address, _, mnemonic, _ in decode(process.read(start, end - start), start):
                if mnemonic.endswith(("call", "ret")) and mnemonic != "syscall":
                    (self._calls if mnemonic.endswith("call") else self._returns).add(address)
        self._unvisited = {call: process.replace(call, BREAKPOINT) for call in self._calls}

    def follow(self, pc, samples):
        """Steps from a call until it returns, nothing new happens, or the stack is in doubt."""
        stack, steps_left, sample_in = [], 0, None
        while self.count < samples:
            if pc in self._unvisited:
                self.process.replace(pc, self._unvisited.pop(pc))
                steps_left = _STEPS_AFTER_A_NEW_CALL
            if not steps_left:
                return
            steps_left -= 1
            last, registers = pc, self.process.step()
            pc, sp = registers[PC], registers[SP]
            if last in self._calls:
                stack.append(_Frame(int.from_bytes(self.process.read(sp, 8), "little"), sp))
            elif last in self._returns and (stack.pop().return_address != pc or not stack):
                return
            function, frame = self._function_at(pc), stack[-1]
            if function == STUB:
                continue
            if function != frame.function:
                if function is None or sp != frame.stack_at_entry:  # Perhaps a `longjmp`.
                    return
                if frame.function is not None:
                    frame.erased.append((frame.function, frame.address))
                frame.function = function
                if self._is_chosen(frame):
                    sample_in = self._chance.randrange(_MOST_STEPS_BEFORE_SAMPLE)
            frame.address = pc
            if sample_in is not None and (sample_in == 0 or pc in self._returns):
                self._sample(stack)
                sample_in = None
            elif sample_in is not None:
                sample_in -= 1

    def _function_at(self, address):
        images = (each for each in self._images if 0 <= address - each.start < each.size)
        return next((image.function_at(address) for image in images), None)

    def _is_chosen(self, frame):
        is_new = frame.kind() not in self._seen
        self._seen.add(frame.kind())
        share = 1 if frame.erased else _SHARE_WITHOUT_TAIL_CALLS
        return is_new and self._chance.random() < self._rate * share

    def _sample(self, stack):
        stem = self.process.folder / f"{self.count:03}"
        self.count += 1
        self.process.dump_core(f"{stem}.core")
        frames = [
            {
                "function": frame.function.name,
                "return_address": frame.return_address,
                "erased": [asdict(each) | {"jump": jump} for each, jump in reversed(frame.erased)],
            }
            for frame in reversed(stack)
        ]
        truth = {"executable": str((self.process.proc / "exe").readlink()), "frames": frames}
        stem.with_suffix(".truth.json").write_text(json.dumps(truth))
        images = [
            {
                "code_file": str(image.path),
                "code_id": image.build_id,
                "image_addr": hex(image.start),
                "image_size": image.size,
            }
            for image in self._images
        ]
        addresses = [stack[-1].address, *(frame["return_address"] for frame in frames)]
        event = event_for({"images": images}, [{"address": each} for each in addresses])
        stem.with_suffix(".event.json").write_bytes(event)
