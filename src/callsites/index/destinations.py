"""Where a branch leads, seen through stubs, bound slots and IFUNCs."""

from enum import Enum
from functools import cached_property
from typing import NamedTuple

from callsites.dataflow.terms import constants_of
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.dwarf.declarations import Declaration
from callsites.index.binary import Binary
from callsites.index.functions import Function, Functions
from callsites.index.names import symbol_stem
from callsites.isa.scan import Branch
from callsites.languages.messaging import dispatcher_named
from callsites.model import limits
from callsites.objects.base import Import, Pointer
from callsites.objects.symbols import Symbol

_LONGEST_THUNK = 48
# Thunks that the code alone does not give away: short veneers, and jumps through a register.
_THUNK_PREFIXES = (
    "__ARMv",
    "__ARMV",
    "__Thumbv",
    "__ThumbV",
    "__AArch64ADRPThunk_",
    "__AArch64AbsLongThunk_",
    "__AArch64BTIThunk_",
    "__llvm_slsblr_thunk_",
    "__call_indirect_x",
    "__x86_indirect_thunk",
    "__llvm_retpoline_",
)
_THUNK_SUFFIXES = ("_veneer", ".island", "$thunk", ".cfi_jt", "_from_thumb", "_from_arm")


class Unknown(NamedTuple):
    """Control goes somewhere that we cannot name."""

    reason: str
    is_unlikely: bool = False
    """It is only that a library which we lack could override a symbol."""
    absent_symbol: str | None = None
    """The function to which it goes first, if all that we lack is that one's library."""


class Tagged(NamedTuple):
    """Any function, of any module, before which these bytes stand."""

    tag: bytes


class Transit(Enum):
    STUB = "a stub"
    """Control passes through a stub or thunk, which is not a frame, but where a thread can be."""


Destination = Function | Import | Tagged | Unknown | Transit
Destinations = tuple[Destination, ...]

INDIRECT_CALL = Unknown("indirect call")
INDIRECT_JUMP = Unknown("indirect jump")
MESSAGE_SEND = Unknown("a message send")
_UNKNOWN_CODE = Unknown("code outside any known function")
_UNKNOWN_IFUNC = Unknown("an IFUNC whose choices are not known")


class BranchTargets:
    def __init__(self, binary: Binary, functions: Functions) -> None:
        self._binary = binary
        self._functions = functions
        self._stubs: dict[int, bool] = {}
        self._by_address: dict[tuple[int, int], Destinations] = {}

    def is_stub(self, address: int) -> bool:
        if address not in self._stubs:
            self._stubs[address] = self.stub_jump(address) is not None
        return self._stubs[address]

    def stub_jump(self, address: int) -> Branch | None:
        """How the stub or thunk at `address` leaves. None if the code there is a function."""
        binary = self._binary
        isa, piece = binary.isa, binary.layout.piece_at(address)
        somewhere = Branch(address, address, False, None)
        if binary.patches is not None and binary.patches.is_trampoline(address):
            return somewhere
        if piece is None:
            section = binary.main.section_at(address)
            if section is None or not section.holds_stubs:
                return None
            if binary.main.is_relocatable:
                somewhere.slot = address
                return somewhere
            stub = isa.stub_jump(binary.read(address, _LONGEST_THUNK), address) if isa else None
            # A position-independent x86 stub finds its slot from a register that holds the table.
            if stub and stub.operand and stub.operand.is_memory and binary.main.arch == "x86":
                stub.slot = (binary.main.global_offset_table() or 0) + stub.operand.displacement
            return stub or somewhere
        if any(dispatcher_named(symbol.name) for symbol in piece.symbols):
            return somewhere
        if isa is None or piece.end - piece.start > _LONGEST_THUNK:
            return None
        code = binary.read(piece.start, piece.end - piece.start)
        name = piece.symbol.name if piece.symbol else ""
        is_interceptor = any(s.name.startswith("__interceptor_trampoline_") for s in piece.symbols)
        if name.startswith(_THUNK_PREFIXES) or name.endswith(_THUNK_SUFFIXES) or is_interceptor:
            return isa.stub_jump(code, piece.start) or somewhere
        if ".thunk." in name or self._is_checked_entry(name, isa.stub_jump(code, piece.start)):
            jump: Branch | None = isa.stub_jump(code, piece.start) or somewhere
        else:
            jump = isa.thunk_jump(code, piece.start)
        # A function of the source may be nothing but an inline retpoline.
        function = jump and self._functions.at(address)
        return jump if function and function.subprogram is None else None

    def _is_checked_entry(self, name: str, jump: Branch | None) -> bool:
        """Clang's CFI gives a function's name to an entry in a table of jumps to its body."""
        body = jump and jump.target and self._binary.layout.piece_at(jump.target)
        return bool(body and any(symbol.name == f"{name}.cfi" for symbol in body.symbols))

    def of_branch(self, branch: Branch, depth: int = 0) -> Destinations | None:
        """None if the instruction alone does not prove where it goes."""
        if branch.target is not None:
            return self.of_address(branch.target, depth)
        if branch.slot is not None:
            section = self._binary.main.section_at(branch.slot)
            if section is not None and section.constant:
                return self.of_slot(branch.slot, depth)
        return None

    def binding_slot(self, branch: Branch) -> int | None:
        """The slot, written only by the loader, through which the branch or its stub goes."""
        for _ in range(limits.STUB_DEPTH):
            branch = (branch.target is not None and self.stub_jump(branch.target)) or branch
        section = None if branch.slot is None else self._binary.main.section_at(branch.slot)
        return branch.slot if section is not None and section.constant else None

    def of_slot(self, slot: int, depth: int = 0) -> Destinations | None:
        """Where the pointer at `slot` leads when the module has just been loaded."""
        value = self._binary.slot_value(slot)
        if value is None:
            return None
        return (value,) if isinstance(value, Import) else self.of_pointer(value, depth)

    def of_pointer(self, pointer: Pointer, depth: int = 0) -> Destinations:
        if not pointer.is_resolver:
            return self.of_address(pointer.address, depth)
        isa, resolver = self._binary.isa, self._functions.at(pointer.address)
        if isa is None or resolver is None:
            return (_UNKNOWN_IFUNC,)
        size = min(resolver.ranges[0][1] - pointer.address, limits.RESOLVER_BYTES)
        code = self._binary.read(pointer.address, size)
        trace = Trace(isa, Surroundings(), False)
        trace.run(isa.disassemble(code, pointer.address), pointer.address, set(), set())
        results = [
            trace.before[at].registers[isa.ABI.result] for at in trace.returns if at in trace.before
        ]
        choices = [constants_of(result) for result in results]
        if trace.has_left or trace.open_jumps or not choices or None in choices:
            return (_UNKNOWN_IFUNC,)
        addresses = sorted({choice.value for each in choices for choice in each or ()})
        return tuple(found for address in addresses for found in self.of_address(address, depth))

    def of_address(self, address: int, depth: int = 0) -> Destinations:
        key = (address, depth)
        if key not in self._by_address:
            self._by_address[key] = self._follow(address, depth)
        return self._by_address[key]

    def _follow(self, address: int, depth: int) -> Destinations:
        jump = self.stub_jump(address)
        if jump is None:
            return (self._functions.at(address) or _UNKNOWN_CODE,)
        onward = depth < limits.STUB_DEPTH and self.of_branch(jump, depth + 1)
        return (Transit.STUB, *(onward or [INDIRECT_JUMP]))

    def of_origin(self, origin: Declaration | None) -> Destinations | None:
        """Where a call to the function that DWARF names leads. None if that is not known."""
        dwarf = self._binary.dwarf
        if dwarf is None or origin is None or not origin.is_function:
            return None
        name = origin.symbol_name
        symbols = self.by_source_name.get(name, []) if name else []
        address = dwarf.address_of(origin)
        if address is not None:
            symbols = [symbol for symbol in symbols if symbol.address == address]
        elif origin.is_definition and not origin.is_external:
            # Static functions share names, so prefer the namesakes in the origin's own unit.
            symbols = [s for s in symbols if self._is_beside(s, origin)] or symbols
        found: list[Destination] = [] if address is None else [*self.of_address(address)]
        for symbol in symbols:
            found += self.of_pointer(Pointer(symbol.address, symbol.is_resolver))
        is_bound_late = any(s.is_interposable for s in symbols) and not self._binary.main.is_program
        is_elsewhere = (
            address is None and origin.is_external and not any(s.is_global for s in symbols)
        )
        if name and (is_bound_late or is_elsewhere):
            # A hidden function is a local symbol too, so a local namesake stays a candidate.
            found += [Transit.STUB, Import(name)]
        return tuple(dict.fromkeys(found)) or None

    def _is_beside(self, symbol: Symbol, origin: Declaration) -> bool:
        function = self._functions.at(symbol.address)
        subprogram = function and function.subprogram
        return subprogram is not None and subprogram.entry.unit is origin.entry.unit

    @cached_property
    def by_source_name(self) -> dict[str, list[Symbol]]:
        """Symbols by their name less any suffix, so that a function's clones are among them."""
        symbols: dict[str, list[Symbol]] = {}
        for piece in self._binary.layout.pieces:
            for symbol in piece.symbols:
                for name in {symbol_stem(symbol.name), symbol.name}:
                    symbols.setdefault(name, []).append(symbol)
        return symbols
