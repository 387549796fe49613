"""Python's frames, placed by address: each run of them leaves a marker in its native frame."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from callsites.debugfiles.finder import FileFinder
from callsites.model.addresses import RuntimeAddress
from callsites.model.errors import DamagedDataError
from callsites.model.frames import Frame, Gap
from callsites.model.report import Stack
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process
from callsites.runtimes.cpython import layouts
from callsites.runtimes.cpython.objects import Objects, line_at
from callsites.runtimes.protocol import Overlay, Runtime, linked

_OWNED_BY_GENERATOR, _OWNED_BY_C_STACK = 1, 3
_IS_ENTRY, _PREVIOUS_RECORD = 68, 16  # In 3.11.
_EVALUATOR = "_PyEval_EvalFrameDefault"


class _Evaluation(NamedTuple):
    """The frames of one call of the evaluator, innermost first."""

    marker: int
    frames: list[int]


class CPython(Runtime):
    def __init__(self, process: Process, module: LoadedModule, finder: FileFinder) -> None:
        super().__init__(process, module, finder)
        runtime, version = (process.address_of(n, [module]) for n in ("_PyRuntime", "Py_Version"))
        number = version and process.word(version)
        self._layout = layout = layouts.layout_of(process, runtime or 0, runtime and number)
        self._runtime = runtime or 0
        self._objects = Objects(process, layout)
        self._runs: dict[int, list[_Evaluation]] = {}
        self._by_native_id: dict[int | str, int] = {}
        word = process.word
        first = word((runtime or 0) + layout.interpreters)
        for interpreter in linked(first, lambda at: word(at + layout.next_interpreter)):
            for thread in linked(
                word(interpreter + layout.threads), lambda at: word(at + layouts.NEXT_THREAD)
            ):
                self._by_native_id[word(thread + layout.thread_id)] = thread
                self._read_runs(thread)
        # A fork changes the ids of threads, and a context has none, so addresses decide.
        self._markers = sorted(
            (run.marker, t, n) for t, runs in self._runs.items() for n, run in enumerate(runs)
        )

    def _read_runs(self, thread: int) -> None:
        runs = self._runs[thread] = []
        try:
            for run in self._runs_of(thread):
                runs.append(run)
        except DamagedDataError as error:
            self.notices.append(f"{self.module.name}: some Python frames cannot be read: {error}")

    def _runs_of(self, thread: int) -> Iterator[_Evaluation]:
        layout, word = self._layout, self.process.word
        frame = record = word(thread + layout.thread_frame)
        if layout.record_frame is not None:
            frame = word(record + layout.record_frame)
        frames: list[int] = []
        for each in linked(frame, lambda at: word(at + layout.previous)):
            if layout.minor > 11 and word(each + layout.owner, 1) >= _OWNED_BY_C_STACK:
                yield _Evaluation(each, frames)
                frames = []
                continue
            frames.append(each)
            if layout.minor == 11 and word(each + _IS_ENTRY, 1):
                yield _Evaluation(record, frames)
                frames, record = [], word(record + _PREVIOUS_RECORD)
        if frames:
            yield _Evaluation(0, frames)

    def overlay(self, stack: Stack, with_values: bool) -> Overlay:
        hosted: dict[int, list[Frame]] = {}
        thread, placed, fault = self._by_native_id.get(stack.id), set(), None
        for depth, (low, high) in self._extents(stack):
            at = bisect_left(self._markers, (low,))
            if at < len(self._markers) and self._markers[at][0] < high:
                _, owner, number = self._markers[at]
                if self._may_be_evaluator(stack, depth):
                    thread = owner
                    placed.add((owner, number))
                    hosted[depth] = self._frames(self._runs[owner][number], with_values)
                else:
                    fault = fault or (depth, "it holds Python's marker, but is not the evaluator")
        runs = enumerate(self._runs.get(thread or 0, []))
        rest = [
            f
            for n, run in runs
            if (thread, n) not in placed
            for f in self._frames(run, with_values)
        ]
        unplaced: list[Frame | Gap] = []
        if rest:
            reason = "the walk found no native frame for the Python frames below"
            unplaced, fault = (
                [Gap("certain", reason), *rest],
                fault or (len(stack.frames) - 1, reason),
            )
        interpreter = self.module.name if any(hosted.values()) else None
        return Overlay(hosted, {}, unplaced, interpreter, fault, self._holds_gil(thread))

    def _holds_gil(self, thread: int | None) -> bool:
        if thread is None:
            return False
        number = self.process.number
        if self._layout.minor == 11:
            holder = self._runtime + layouts.GIL_LAST_HOLDER
            return number(holder) == thread and number(holder + 8, 4) == 1
        status = number(thread + layouts.THREAD_STATUS[self._layout.minor], 4) or 0
        return bool(status & layouts.IS_ATTACHED)

    def _extents(self, stack: Stack) -> Iterator[tuple[int, tuple[int, int]]]:
        for depth in range(len(stack.frames) - 1):
            own, caller = stack.frames[depth].state, stack.frames[depth + 1].state
            module = self.process.space.module_at(stack.frames[depth].address or 0)
            if own and caller and module is self.module:
                low = own.registers.get(self.process.abi.stack_pointer, own.inner_cfa)
                if low is not None and caller.inner_cfa is not None:
                    yield depth, (low, caller.inner_cfa)

    def _may_be_evaluator(self, stack: Stack, depth: int) -> bool:
        index = self.module.index
        address = self.module.to_file(RuntimeAddress(stack.frames[depth].address or 0)) - bool(
            depth
        )
        function = index.functions.at(address) if index else None
        if index is None or function is None or not function.symbols:
            return True
        return any(_EVALUATOR in (source.function or "") for source in index.describe(address))

    def _frames(self, run: _Evaluation, with_values: bool) -> list[Frame]:
        frames = []
        try:
            for address in run.frames:
                if frame := self._frame(address, with_values):
                    frames.append(frame)
        except DamagedDataError as error:
            self.notices.append(f"{self.module.name}: some Python frames cannot be read: {error}")
        return [*frames[:-1], *(frame._replace(role="entry") for frame in frames[-1:])]

    def _frame(self, address: int, with_values: bool) -> Frame | None:
        """None for one that has not started, such as the shim around a constructor."""
        layout, word = self._layout, self.process.word
        code_address = word(address + layout.code) & ~1
        code = self._objects.code(code_address)
        instruction = (word(address + layouts.INSTRUCTION) - code_address - layout.bytecode) // 2
        if (
            instruction < code.first_traceable
            and word(address + layout.owner, 1) != _OWNED_BY_GENERATOR
        ):
            return None
        return Frame(
            "managed",
            None,
            code.name,
            code.file,
            line_at(code, instruction),
            symbol=code.qualified_name if code.qualified_name != code.name else None,
            runtime="cpython",
            locals=tuple(self._objects.locals_of(address, code_address)) if with_values else None,
        )


RUNTIME = CPython
