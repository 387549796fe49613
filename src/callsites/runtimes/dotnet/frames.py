"""Managed frames among the native ones, with the gaps that tail calls left."""

from callsites.debugfiles.finder import FileFinder
from callsites.isa.abi import PC
from callsites.model import limits
from callsites.model.addresses import within_call
from callsites.model.errors import DamagedDataError
from callsites.model.frames import Frame, Gap, GapReason
from callsites.model.report import FoundBy, FrameState, ReportedFrame, Stack
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process
from callsites.readytorun.metadata import NO_NAMES, has_names
from callsites.runtimes.dotnet.code import Located, ManagedCode, Named
from callsites.runtimes.dotnet.contract import read_contract
from callsites.runtimes.dotnet.references import live_references
from callsites.runtimes.dotnet.transitions import INTERRUPTING, Registers, read_frame
from callsites.runtimes.dotnet.unwinding import epilog_row, row_at
from callsites.runtimes.protocol import Overlay, Runtime, linked
from callsites.unwind.rules import UnwindStep

_LAST_FRAME = (1 << 64) - 1
_DISPATCHER = "System.Runtime.CompilerServices.RuntimeHelpers.DispatchTailCalls"
_TARGET_STUB = "IL_STUB_CallTailCallTarget"
_HELPER_GAP = Gap("possible", GapReason.RUNTIME_HELPER)


class DotNet(Runtime):
    def __init__(self, process: Process, module: LoadedModule, finder: FileFinder) -> None:
        super().__init__(process, module, finder)
        self._contract = contract = read_contract(process, module)
        contract.require_known_versions()
        if process.dump.arch != "x86_64":
            raise DamagedDataError(f"managed {process.dump.arch} frames are not known")
        self._code = ManagedCode(process, contract, finder, self.notices)
        self._exits: dict[int | str, list[Registers]] = {}
        self._interrupted: set[tuple[int, int | None]] = set()
        store = process.word(contract.constant("ThreadStore"))
        for link in linked(contract.field(store, "ThreadStore.FirstThreadLink"), process.word):
            self._read_thread(link - contract.offset("Thread.LinkNext"))

    def _read_thread(self, thread: int) -> None:
        field, abi = self._contract.field, self.process.abi
        exits = self._exits.setdefault(field(thread, "Thread.OSId"), [])
        try:
            for address in linked(
                field(thread, "Thread.Frame"), lambda at: field(at, "Frame.Next"), _LAST_FRAME
            ):
                if found := read_frame(self._contract, abi, address):
                    exits.append(found[1])
                    if found[0] in INTERRUPTING:
                        self._interrupted.add((found[1][PC], found[1][abi.stack_pointer]))
        except DamagedDataError as error:
            self.notices.append(f"{self.module.name}: a thread's records cannot be read: {error}")

    def step_from(self, pc: int, is_return_address: bool) -> UnwindStep | None:
        is_native = self.process.space.module_at(pc) is not None
        method = None if is_native else self._code.at(pc - is_return_address)
        if method is None:
            return None
        abi = self.process.abi
        row = None if is_return_address else epilog_row(abi, self._code.read(method, pc, 32))
        try:
            return UnwindStep(
                row or row_at(abi, method.unwind, pc - method.part_start), FoundBy.RUNTIME
            )
        except DamagedDataError:
            return None

    def is_interrupted(self, state: FrameState) -> bool:
        registers = state.registers
        return (registers[PC], registers.get(self.process.abi.stack_pointer)) in self._interrupted

    def resume(self, thread: int | str, lowest: int) -> Registers | None:
        exits, sp = self._exits.get(thread, []), self.process.abi.stack_pointer
        return next(
            (each for each in exits if each[sp] > lowest and self.step_from(each[PC], True)), None
        )

    def overlay(self, stack: Stack, with_values: bool) -> Overlay:
        methods = [self._method(frame, depth) for depth, frame in enumerate(stack.frames)]
        references = (
            live_references(self.process, self._code, stack, methods) if with_values else {}
        )
        replaced: dict[int, list[Frame | Gap]] = {}
        for depth, method in enumerate(methods):
            if method is None:
                continue
            named, walked, caller = self._name(method), stack.frames[depth], depth + 1
            is_called_by_managed = caller < len(methods) and methods[caller] is not None
            frame = Frame(
                "managed",
                walked.address,
                named.name,
                symbol=None if named.token is None else f"{named.token:#010x}",
                module=named.module,
                module_offset=None if method.image is None else (walked.address or 0) - method.base,
                found_by=walked.found_by.value,
                slots=references.get(depth),
                runtime="dotnet",
                role=None if is_called_by_managed else "entry",
            )
            replaced[depth] = [frame, *self._gaps(stack, methods, depth)]
            if named.name == _DISPATCHER:
                replaced[depth] = [_HELPER_GAP]
            elif named.name.startswith(_TARGET_STUB):
                replaced[depth] = []
        if replaced and not has_names():
            self.notices.append(NO_NAMES)
        return Overlay({}, replaced, [])

    def _method(self, frame: ReportedFrame, depth: int) -> Located | None:
        address = frame.address or 0
        is_native = self.process.space.module_at(address) is not None
        return (
            None
            if is_native
            else self._code.at(
                within_call(address, depth > 0 and frame.found_by is not FoundBy.SIGNAL)
            )
        )

    def _name(self, method: Located) -> Named:
        try:
            return self._code.name(method.descriptor)
        except DamagedDataError as error:
            self.notices.append(f"{self.module.name}: some methods cannot be named: {error}")
            return Named(f"method at {method.start:#x}", None, None)

    def _gaps(self, stack: Stack, methods: list[Located | None], depth: int) -> list[Gap]:
        """A fast tail call is a jump, so the call above it leads to another method."""
        running, caller = methods[depth], methods[depth + 1] if depth + 1 < len(methods) else None
        if running is None or caller is None or stack.frames[depth + 1].found_by is FoundBy.SIGNAL:
            return []
        called = self._direct_callee(caller, stack.frames[depth + 1].address or 0)
        if called is None:
            return [Gap("possible", "indirect call")]
        names = self._name(called), self._name(running)
        if names[0] == names[1] or not (names[0].token and names[1].token):
            return []
        return [
            Gap(
                "certain",
                "the call leads to another method, which made a tail call",
                (names[0].name,),
            )
        ]

    def _direct_callee(self, caller: Located, return_address: int) -> Located | None:
        """Through its cell and the stubs that only jump on."""
        code = self._code.read(caller, return_address - 6, 6)
        target: int | None = return_address + int.from_bytes(code[2:], "little", signed=True)
        if code.startswith(b"\xff\x15"):
            target = self.process.number(target or 0)
        elif code[1:2] != b"\xe8":
            return None
        for _ in range(limits.STUB_DEPTH):
            method, stub = self._code.at(target or 0), self.process.read(target or 0, 6)
            if target is None or method is not None or not stub.startswith(b"\xff\x25"):
                return method if method is not None and method.start == target else None
            target = self.process.number(
                target + 6 + int.from_bytes(stub[2:], "little", signed=True)
            )
        return None


RUNTIME = DotNet
