"""A frame provider for LLDB 22, which shows the tail calls that `callsites` proves, not its own.

Load it with `command script import`.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import lldb
from callsites_client import Client
from lldb.plugins.scripted_frame_provider import ScriptedFrameProvider
from lldb.plugins.scripted_process import ScriptedFrame

_EVENT_SECONDS = 2

_client = Client()
_targets: list[Any] = []
_first_registers: dict[tuple[int, int], dict[str, int]] = {}
"""Those at the stop at which the provider was registered, by the ids of the stop and the thread."""


class _LldbFrame(NamedTuple):
    """One of LLDB's own frames."""

    position: int
    pc: int
    cfa: int
    is_inlined: bool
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
        return "(end of stack)" if self.is_hidden() else f"{self._fields['function']} {mark}"

    def is_hidden(self) -> bool:
        return not self._fields["function"]

    def get_register_context(self) -> None:
        return None


class Provider(ScriptedFrameProvider):
    """LLDB makes one for each thread, each time that the process has stopped.

    LLDB 22 has two traps. It aborts if a frame is looked up here, or its registers are read, after
    its position has been given back. And when the provider is registered, its thread for events
    asks for the first frame, perhaps while a command holds the lock that most of its API takes.
    """

    def __init__(self, input_frames: Any, args: Any) -> None:
        self._input_frames = input_frames
        self._innermost = input_frames.GetFrameAtIndex(0)
        self._registers = None
        with contextlib.ExitStack() as held:
            for lock in [target.GetAPIMutex() for target in _targets]:  # They differ by thread.
                if not lock.try_lock():
                    break
                held.callback(lock.unlock)
            else:
                self._registers = _registers_of(self._innermost)
        self._pending = self._outer_frames()
        self._frames: list[Any] = [0]

    @staticmethod
    def get_description() -> str:
        return "the frames that tail calls erased, as callsites proves them"

    def get_frame_at_index(self, index: int) -> Any:
        while len(self._frames) <= index:
            self._frames.append(next(self._pending, None))
        return self._frames[index]

    def _outer_frames(self) -> Iterator[Any]:
        """The positions of LLDB's own frames after the first, and ours between them."""
        super().__init__(self._input_frames, None)
        tail_calls = _client.ask(self._question, self._read)
        host_cfa = None
        for row in self._own_rows():
            if tail_calls is not None:
                if row.is_guess:
                    continue
                # LLDB now and then loses the row into which the last one was inlined.
                if row.cfa != host_cfa:
                    for fields in tail_calls.before(row.pc):
                        yield TailCallFrame(self.thread, len(self._frames), fields)
                host_cfa = row.cfa if row.is_inlined else None
            if row.position:
                yield row.position
        # At the next stop, LLDB would take these frames over from the outermost inwards, with
        # their old numbers and addresses. A last one that matches none of its own prevents that.
        if not self.process.GetCoreFile().fullpath:
            end = {"function": "", "address": 0, "file": None, "is_inlined": False}
            yield TailCallFrame(self.thread, len(self._frames), end)

    def _own_rows(self) -> Iterator[_LldbFrame]:
        position, frame = 0, self._innermost
        while frame.IsValid():
            yield _LldbFrame(
                position, frame.GetPC(), frame.GetCFA(), frame.IsInlined(), frame.IsArtificial()
            )
            position += 1
            frame = self._input_frames.GetFrameAtIndex(position)

    def _question(self) -> dict[str, Any]:
        moment = (self.process.GetStopID(), self.thread.GetThreadID())
        core = self.process.GetCoreFile().fullpath or None
        files = [(each.GetFileSpec(), each.GetSymbolFileSpec()) for each in self.target.modules]
        return {
            "core": core,
            "pid": self.process.GetProcessID(),
            "thread": self.thread.GetThreadID(),
            "program": self.target.GetExecutable().fullpath,
            "files": [file.fullpath for pair in files for file in pair if file.fullpath],
            "registers": self._registers or _first_registers[moment],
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


def _registers_of(frame: Any) -> dict[str, int]:
    return {each.GetName(): each.GetValueAsUnsigned() for each in frame.GetRegisters()[0]}


def _register(target: Any) -> None:
    if target.IsValid() and target not in _targets:
        _targets.append(target)
        process = target.GetProcess()
        for thread in process:
            moment = (process.GetStopID(), thread.GetThreadID())
            _first_registers[moment] = _registers_of(thread.GetFrameAtIndex(0))
        arguments, error = lldb.SBStructuredData(), lldb.SBError()
        target.RegisterScriptedFrameProvider(f"{__name__}.Provider", arguments, error)
        if process.IsValid() and threading.get_native_id() == os.getpid():
            _await_events(target.GetDebugger().GetListener())


def _await_events(listener: Any) -> None:
    """Waits until LLDB's thread for events has shown the stacks that a new provider has changed.

    It takes their locks in the opposite order to a script's next command, so both could hang.
    """
    listener.AddEvent(lldb.SBEvent(0, "callsites"))  # It is taken once the others are done with.
    deadline = time.monotonic() + _EVENT_SECONDS
    while listener.PeekAtNextEvent(lldb.SBEvent()) and time.monotonic() < deadline:
        time.sleep(0.002)


def __lldb_init_module(debugger: Any, _: object) -> None:
    for target in debugger:
        _register(target)
    if not _targets:
        hook = f"target stop-hook add -P {__name__}.Registration"
        debugger.GetCommandInterpreter().HandleCommand(hook, lldb.SBCommandReturnObject())
