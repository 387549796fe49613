"""Where a module puts the addresses of functions: in which tables, fields and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache, cached_property
from itertools import compress
from operator import is_not
from typing import TYPE_CHECKING, NamedTuple

from callsites.dataflow.states import State
from callsites.dataflow.terms import Constant, Loaded, Term, plus, split_sum
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.isa.effects import CallOut, Compare, Effect, Jump, Return, Store
from callsites.isa.instructions import Instruction
from callsites.objects.base import Import, Pointer

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex

_WORD = 8
_DISTANCE = 4
_LONGEST_TABLE = 1024
_SHORTEST_RECORD = 16
_LONGEST_RECORD = 48
_FOLLOWED_BYTES = 192
_MOST_STRING_BYTES = 2 << 20
_MOST_FOLLOWED = 24
_START_UP_TABLES = (".init_array", ".fini_array", ".preinit_array", ".dynamic", "__mod_init_func")
_STRING_SECTIONS = (".rodata", "__cstring")
_IMPORT_TABLES = (".got", "__got", "__la_symbol_ptr", "__auth_got")


class UseKind(Enum):
    VIRTUAL = "in a vtable"
    TABLE = "in a table"
    FIELD = "stored in a field"
    VARIABLE = "in a variable"
    START_UP = "listed for the C library to call at the start or the end"
    PASSED = "passed on"
    """It is an argument or a result, or we lost track of it. It may end up anywhere."""


class Use(NamedTuple):
    kind: UseKind
    place: int = 0
    """The offset in the table or the object, or the variable's address."""
    table: int | None = None


class Mentioned(NamedTuple):
    """What a module does with one function's address."""

    uses: list[Use]
    jumps: list[int]
    """The instructions that jump to it through a stub or a slot."""
    resolvers: list[int]
    """The IFUNC resolvers that may choose it."""
    givers: list[int]
    """The instructions from which on code stores it or passes it on."""


_PASSED = Use(UseKind.PASSED)
LOOKED_UP = Mentioned([_PASSED], [], [], [])
"""What a module does with an address that it has from `dlsym`."""


def _changed(before: list[Term], after: list[Term]) -> Iterable[Term]:
    """The registers' new terms. At first each holds only what it held on entry."""
    return compress(after, map(is_not, before, after))


class PointerUses:
    def __init__(self, module: ModuleIndex) -> None:
        self._module = module
        self._binary = module.binary
        self._known: dict[int | str, Mentioned] = {}
        # Each function of a table asks about the same words again.
        self._value_of = cache(self._binary.slot_value)
        self._holds_code = cache(self._may_hold_code)
        self._starts_vtable = cache(self._is_vtable)
        self._record_sizes = cache(self._record_size)

    @cached_property
    def import_slots(self) -> dict[str, list[int]]:
        none: dict[str, list[int]] = {}
        return self._binary.unless_damaged("its relocations", self._binary.main.import_slots, none)

    def of(self, function: int | str) -> Mentioned:
        """For a function of this module, by its address, or of any module, by its symbol."""
        if function not in self._known:
            found = self._known[function] = Mentioned([], [], [], [])
            if self._binary.references is None:
                found.uses.append(_PASSED)
            elif isinstance(function, int):
                self._add_address(function, found)
            else:
                for slot in self.import_slots.get(function, ()):
                    self._add_word(slot, found)
        return self._known[function]

    def has_string(self, text: str) -> bool:
        """Whether the text is seen among the module's string constants. Of many, only some are."""
        return f"\0{text}\0".encode(errors="replace") in self._strings

    @cached_property
    def _strings(self) -> bytes:
        main = self._binary.main
        sections = [each for each in main.sections if each.name in _STRING_SECTIONS]
        parts = [main.read(each.address, min(each.size, _MOST_STRING_BYTES)) for each in sections]
        return b"\0".join([b"", *parts])

    def _add_address(self, address: int, found: Mentioned) -> None:
        main, references = self._binary.main, self._binary.references
        assert references is not None
        words, followed = set(), 0
        for _, source in references.pointers_into(address, address + 1):
            section, piece = main.section_at(source), self._binary.layout.piece_at(source)
            if piece and any(symbol.is_resolver for symbol in piece.symbols):
                found.resolvers.append(piece.start)
            elif piece and (followed := followed + 1) <= _MOST_FOLLOWED:
                self._follow(source, address, None, found)
            elif piece or (main.format == "macho" and address not in self._binary.export_names):
                found.uses.append(_PASSED)
            elif section is not None and section.name.startswith(".rela"):
                words.add(int.from_bytes(main.read(source - 2 * _WORD, _WORD), "little"))
            elif section is not None and not section.executable and section.name != ".dynsym":
                words.add(source)
        for word in sorted(words):
            section = main.section_at(word)
            is_read_only = section is not None and not section.is_written
            # In a module that moves, a number that the loader cannot write to is no pointer.
            may_point = not word % _WORD and (main.position_dependent or not is_read_only)
            if may_point and self._value_of(word) == Pointer(address):
                self._add_word(word, found)
            elif is_read_only and not word % _DISTANCE:
                found.uses.append(Use(UseKind.TABLE, -1))  # Its entries are distances.

    def _add_word(self, word: int, found: Mentioned) -> None:
        """A word of data that holds the address."""
        main, references = self._binary.main, self._binary.references
        section = main.section_at(word)
        if references is None or section is None:
            return
        if section.name.startswith(_START_UP_TABLES):
            found.uses.append(Use(UseKind.START_UP))
            return
        is_import = section.name.startswith(_IMPORT_TABLES)
        accesses = references.accesses_to(word if is_import else word - _WORD, word + 1)
        for number, (_, source) in enumerate(accesses):
            holder = main.section_at(source)
            if holder is not None and holder.holds_stubs:
                self._add_stub(source, word, found)
            elif main.arch == "x86_64" and main.read(source - 1, 2) == b"\xff\x25":
                found.jumps.append(source)
            elif number < _MOST_FOLLOWED:
                self._follow(source, None, word, found)
        if not is_import:
            found.uses.extend([Use(UseKind.VARIABLE, word), *self._in_table(word)])

    def _add_stub(self, load: int, slot: int, found: Mentioned) -> None:
        references, resolver = self._binary.references, self._module.resolver
        assert references is not None

        def is_its_start(address: int) -> bool:
            jump = resolver.stub_jump(address)
            return jump is not None and jump.slot == slot

        near = (load - 12, load + 1)
        found.jumps.extend(s for stub, s in references.branches_into(*near) if is_its_start(stub))
        # In a program that is not relocated, the stub's address stands for the function's.
        for stub in {stub for stub, _ in references.pointers_into(*near)}:
            if self._binary.main.position_dependent and is_its_start(stub):
                self._add_address(stub, found)

    def _in_table(self, word: int) -> list[Use]:
        """The table starts at the nearest word whose address is taken, or after a vtable's head."""
        references = self._binary.references
        assert references is not None
        is_all_code = self._module.is_constant(word)
        for start in range(word, word - _LONGEST_TABLE, -_WORD):
            is_all_code = is_all_code and self._holds_code(start)
            if is_all_code and self._starts_vtable(start):
                return [Use(UseKind.VIRTUAL, word - start, start)]
            if references.is_addressed(start):
                offset = word - start
                if offset >= _SHORTEST_RECORD:
                    offset %= self._record_sizes(start)
                return [Use(UseKind.TABLE, offset, start)]
        return [Use(UseKind.TABLE, -1)]

    def _record_size(self, table: int) -> int:
        """If the table is an array of records that mix functions and data, the size of one."""

        def is_code(word: int) -> bool:
            return self._value_of(word) is not None and self._holds_code(word)

        for size in range(_SHORTEST_RECORD, _LONGEST_RECORD + 1, _WORD):
            is_mixed = len(set(map(is_code, range(table, table + size, _WORD)))) > 1
            two_records = range(table, table + 2 * size, _WORD)
            if is_mixed and all(is_code(word) == is_code(word + size) for word in two_records):
                return size
        return _LONGEST_TABLE

    def _may_hold_code(self, word: int) -> bool:
        """An empty slot counts too: an abstract class's destructors are left out."""
        value = self._value_of(word)
        if isinstance(value, Pointer):
            section = self._binary.main.section_at(value.address)
            return section is not None and section.executable
        return (
            value is None
            or not value.name.startswith("_ZT")
            or value.name.startswith(("_ZTh", "_ZTv"))
        )

    def _is_vtable(self, start: int) -> bool:
        """Before its first slot stand a small distance to the object's top, and its type's info."""
        top = int.from_bytes(self._binary.read(start - 2 * _WORD, _WORD), "little", signed=True)
        if not -4096 < top <= 0 or (not top and self._value_of(start - 2 * _WORD)):
            return False
        info = self._value_of(start - _WORD)
        if isinstance(info, Import):
            return info.name.startswith("_ZTI")
        if (
            info is None
            or self._binary.main.section_at(info.address) is None
            or info.address < 4096
        ):
            return False
        kind = self._value_of(info.address)
        # The type's info is itself an object, of a class that has a vtable.
        is_object = kind is None or (isinstance(kind, Pointer) and self._holds_code(kind.address))
        return is_object and not self._holds_code(start - _WORD)

    def _follow(self, source: int, address: int | None, word: int | None, found: Mentioned) -> None:
        """Notes what the code at `source` does with the address that it computes, or loads."""
        isa = self._binary.isa
        assert isa is not None

        slot = None if word is None else Constant(word, True)

        def is_it(term: Term) -> bool:
            if isinstance(term, Loaded):
                return term.address == slot
            return isinstance(term, Constant) and term.value == address

        uses: list[Use] = []
        is_called = is_seen = False
        looked_at: list[Term] = []
        for effect, state in Trace(isa, Surroundings(), False).watch(self._path_from(source)):
            if not is_seen and state.registers != looked_at:
                is_seen = any(map(is_it, _changed(looked_at, state.registers)))
                looked_at = state.registers.copy()
            through = effect.through if isinstance(effect, CallOut | Jump) else None
            if through is not None and is_it(state.registers[through]):
                is_called = True
                if isinstance(effect, Jump):
                    found.jumps.append(source)
            elif isinstance(effect, Store):
                if is_it(
                    state.registers[effect.source]
                    if effect.source is not None
                    else Constant(effect.value or 0)
                ):
                    uses.append(self._stored_at(plus(state.registers[effect.base], effect.offset)))
            elif isinstance(effect, Compare) and effect.register is not None:
                is_called = is_called or is_it(state.registers[effect.register])
            # Once it has been stored, a register that still holds it is only a leftover.
            elif not uses and self._hands_over(effect, state, is_it):
                uses.append(_PASSED)
        if not uses and is_seen and not is_called:
            uses.append(_PASSED)
        if uses:
            found.uses.extend(uses)
            found.givers.append(source)

    def _path_from(self, source: int) -> list[Instruction]:
        """The instructions from the one at `source`, on past conditional jumps, to a way out."""
        binary = self._binary
        start, end, _ = binary.layout.run_at(source)
        assert binary.isa is not None
        address = (
            start + binary.references.scan(start, end).start_before(source - start)
            if binary.references
            else source
        )
        if binary.main.arch == "arm64":  # The page's address was made a little earlier.
            address = max(start, address - 32)
        path: list[Instruction] = []
        for _ in range(3):
            for instruction in binary.isa.disassemble(
                binary.read(address, _FOLLOWED_BYTES), address
            ):
                path.append(instruction)
                last = [e for e in binary.isa.effects(instruction) if isinstance(e, Jump | Return)]
                if instruction.address < source or not last or getattr(last[0], "condition", None):
                    continue
                target = last[0].target if isinstance(last[0], Jump) else None
                if target is None or not start < target < end:
                    return path
                address = target
                break
            else:
                break
        return path

    def _stored_at(self, address: Term) -> Use:
        assert self._binary.isa is not None
        if isinstance(address, Constant):
            return Use(UseKind.VARIABLE, address.value)
        base, offset = split_sum(address)
        abi = self._binary.isa.ABI
        is_local = getattr(base, "kind", "") == "entry" and base[0] == abi.stack_pointer
        return _PASSED if is_local or offset < 0 else Use(UseKind.FIELD, offset)

    def _hands_over(self, effect: Effect, state: State, is_it: Callable[[Term], bool]) -> bool:
        assert self._binary.isa is not None
        abi = self._binary.isa.ABI
        if isinstance(effect, Return):
            return is_it(state.registers[abi.result])
        is_leaving = isinstance(effect, CallOut) or (
            isinstance(effect, Jump) and not effect.condition
        )
        through = getattr(effect, "through", None)
        return is_leaving and any(is_it(state.registers[n]) for n in abi.arguments if n != through)
