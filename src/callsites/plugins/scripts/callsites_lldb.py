"""A frame provider for LLDB 22, which shows the tail calls that `callsites` proves, not its own.

Load it with `command script import`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import lldb
from callsites_client import Client
from lldb.plugins.scripted_frame_provider import ScriptedFrameProvider
from lldb.plugins.scripted_process import ScriptedFrame

_client = Client()
_targets: list[Any] = []


class _Row(NamedTuple):
    """One of LLDB's own frames."""

    position: int
    pc: int
    is_guess: bool


class TailCallFrame(ScriptedFrame):
    """A frame that LLDB's own walk does not have."""

    def __init__(self, thread: Any, index: int, fields: dict[str, Any]) -> None:
        super().__init__(thread, lldb.SBStructuredData())
        self._index = index
        self._fields = fields

    def get_id(self) -> int:
        return self._index

    def get_pc(self) -> None:
        """Given one, LLDB would name the code just before it, whatever we say."""
        return

    def get_symbol_context(self) -> Any:
        place = self.target.ResolveLoadAddress(self._fields["address"])
        context, entry = lldb.SBSymbolContext(), lldb.SBLineEntry()
        context.SetModule(place.GetModule())
        if self._fields["file"] and self._fields["line"]:
            entry.SetFileSpec(lldb.SBFileSpec(self._fields["file"], False))
            entry.SetLine(self._fields["line"])
            context.SetLineEntry(entry)
        return context

    def get_function_name(self) -> str:
        mark = "[inlined in tail call]" if self._fields["is_inlined"] else "[tail call]"
        return f"{self._fields['function']} {mark}"

    def get_register_context(self) -> None:
        return None


class Provider(ScriptedFrameProvider):
    """LLDB makes one for each thread, each time that the process has stopped."""

    def __init__(self, input_frames: Any, args: Any) -> None:
        super().__init__(input_frames, args)
        self._pending = self._merged()
        self._frames: list[Any] = []

    @staticmethod
    def get_description() -> str:
        return "the frames that tail calls erased, as callsites proves them"

    def get_frame_at_index(self, index: int) -> Any:
        while len(self._frames) <= index:
            self._frames.append(next(self._pending, None))
        return self._frames[index]

    def _merged(self) -> Iterator[Any]:
        """The positions of LLDB's own frames, and ours between them.

        LLDB aborts if a frame is asked anything here after its position has been given back.
        """
        innermost, tail_calls = self.input_frames.GetFrameAtIndex(0), None
        first_pc, general = innermost.GetPC(), innermost.GetRegisters()[0]
        registers = {each.GetName(): each.GetValueAsUnsigned() for each in general}
        for depth, rows in enumerate(self._physical_frames()):
            if depth == 1:  # Most of the stops within a step need only the innermost frame.
                tail_calls = _client.ask(lambda: self._question(registers), self._read)
                if tail_calls is not None:
                    tail_calls.before(first_pc)
            if tail_calls is not None:
                rows = [row for row in rows if not row.is_guess]
                for fields in tail_calls.before(rows[0].pc):
                    yield TailCallFrame(self.thread, len(self._frames), fields)
            yield from (row.position for row in rows)

    def _physical_frames(self) -> Iterator[list[_Row]]:
        """For each, the rows of LLDB's guesses below it, of its inlined calls, and its own."""
        rows, position = [], 0
        while (frame := self.input_frames.GetFrameAtIndex(position)).IsValid():
            rows.append(_Row(position, frame.GetPC(), frame.IsArtificial()))
            position += 1
            if not (rows[-1].is_guess or frame.IsInlined()):
                yield rows
                rows = []

    def _question(self, registers: dict[str, int]) -> dict[str, Any]:
        core = self.process.GetCoreFile().fullpath or None
        files = [(each.GetFileSpec(), each.GetSymbolFileSpec()) for each in self.target.modules]
        return {
            "core": core,
            "pid": self.process.GetProcessID(),
            "thread": self.thread.GetThreadID(),
            "program": self.target.GetExecutable().fullpath,
            "files": [file.fullpath for pair in files for file in pair if file.fullpath],
            "registers": registers,
        }

    def _read(self, address: int, size: int) -> bytes:
        return self.process.ReadMemory(address, size, lldb.SBError()) or b""


class Registration:
    """A stop hook, by which the targets that are made after the import get the provider too."""

    def __init__(self, *_: object) -> None:
        pass

    def handle_stop(self, context: Any, _: object) -> bool:
        _register(context.GetTarget())
        return True


def _register(target: Any) -> None:
    if target.IsValid() and target not in _targets:
        _targets.append(target)
        arguments, error = lldb.SBStructuredData(), lldb.SBError()
        target.RegisterScriptedFrameProvider(f"{__name__}.Provider", arguments, error)


def __lldb_init_module(debugger: Any, _: object) -> None:
    for target in debugger:
        _register(target)
    if not _targets:
        hook = f"target stop-hook add -P {__name__}.Registration"
        debugger.GetCommandInterpreter().HandleCommand(hook, lldb.SBCommandReturnObject())
