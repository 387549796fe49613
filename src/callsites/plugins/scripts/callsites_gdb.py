"""A frame filter for GDB, which puts the tail calls that `callsites` proves in place of its own.

Load it with `source`. `bt no-filters` shows GDB's own frames.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import gdb
from gdb.FrameDecorator import FrameDecorator

sys.path.append(os.path.dirname(os.path.realpath(__file__)))
from callsites_client import Client, TailCalls

_LONGEST_JUMP = 15


class CallsitesFrame(FrameDecorator):
    """A tail-call frame. If GDB has it too, it keeps its number and arguments.

    Otherwise it stands on the frame below, and GDB prints no number for it.
    """

    def __init__(self, fields: dict[str, Any], below: Any, guesses: list[Any]) -> None:
        """GDB's own frame for it is taken out of `guesses`, as it stands for one row only."""
        same = [each for each in guesses if _is_jump_of(fields["address"], each)]
        self._is_known = len(same) == 1
        self._fields = fields
        super().__init__(same[0] if self._is_known else below)
        if self._is_known:
            guesses.remove(same[0])

    def function(self) -> str:
        mark = "[inlined in tail call]" if self._fields["is_inlined"] else "[tail call]"
        lead = "" if self._is_known else f"    {self._fields['address']:#018x} in "
        return f"{lead}{self._fields['function']} {mark}"

    def address(self) -> Any:
        return super().address() if self._is_known else None

    def filename(self) -> Any:
        return self._fields["file"] or self._fields["module"]

    def line(self) -> Any:
        return self._fields["line"]

    def frame_args(self) -> Any:
        return super().frame_args() if self._is_known else None

    def frame_locals(self) -> None:
        return None


def _is_jump_of(address: int, guess: Any) -> bool:
    """GDB's frame has the address after the jump. Names would not tell, as it spells them anew."""
    if not 0 < guess.pc() - address <= _LONGEST_JUMP or guess.function() is None:
        return False
    return bool(guess.block().start <= address)


class CallsitesFilter:
    name = "callsites"
    priority = 1000  # Before other filters hide the frames that we count.
    enabled = True

    def __init__(self) -> None:
        self._client = Client()

    def filter(self, frames: Iterable[Any]) -> Iterable[Any]:
        tail_calls = self._client.ask(self._question, self._read)
        return frames if tail_calls is None else self._merged(frames, tail_calls)

    def _merged(self, frames: Iterable[Any], tail_calls: TailCalls) -> Iterator[Any]:
        rows, guesses, below = [], [], None
        for row in frames:
            rows.append(row)
            frame = row.inferior_frame()
            if frame.type() == gdb.INLINE_FRAME:
                continue
            if frame.type() == gdb.TAILCALL_FRAME:
                guesses.append(frame)
            else:
                for fields in tail_calls.before(frame.pc()):
                    yield CallsitesFrame(fields, below, guesses)
                yield from rows
                guesses, below = [], frame
            rows = []
        yield from rows

    def _question(self) -> dict[str, Any]:
        inferior, frame = gdb.selected_inferior(), gdb.newest_frame()
        core = self._core(inferior)
        names = [] if core else [each.name for each in frame.architecture().registers("general")]
        values = {name: frame.read_register(name) for name in names}
        return {
            "core": core,
            "pid": inferior.pid,
            "thread": gdb.selected_thread().ptid[1],
            "program": gdb.current_progspace().filename,
            "files": [each.filename for each in gdb.objfiles() if each.filename],
            "registers": {
                name: int(value) % (1 << 8 * value.type.sizeof)
                for name, value in values.items()
                if value.type.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_PTR)
            },
        }

    def _core(self, inferior: Any) -> Any:
        if inferior.connection.type != "core":
            return None
        if hasattr(inferior, "corefile"):
            return inferior.corefile.filename
        # Before version 18, only this command tells.
        return re.findall(r"`(.*)',\s+file type", gdb.execute("info target", to_string=True))[0]

    def _read(self, address: int, size: int) -> bytes:
        try:
            return bytes(gdb.selected_inferior().read_memory(address, size))
        except gdb.MemoryError:
            return b""


gdb.frame_filters[CallsitesFilter.name] = CallsitesFilter()
