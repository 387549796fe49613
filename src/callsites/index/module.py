"""A module's index: the one object through which the jobs ask about a binary."""

from typing import Any

from callsites.debugfiles.module_files import ModuleFiles
from callsites.index.binary import Binary
from callsites.index.callees import Callee, Callees
from callsites.index.conventions import CallingConventions
from callsites.index.destinations import BranchTargets
from callsites.index.dispatchers import recall_functions_behind
from callsites.index.functions import Function, Functions
from callsites.index.merges import shared_depth
from callsites.index.names import function_name, is_mangled, symbol_stem
from callsites.index.pointers import PointerUses
from callsites.index.symbolize import describe_address
from callsites.index.transfers import Body, Transfer
from callsites.index.twins import Twins
from callsites.index.types import Types
from callsites.isa.abi import SIGNAL_TRAMPOLINES
from callsites.model.addresses import within_call
from callsites.model.report import Source
from callsites.objects.base import ObjectFile, is_constant


class ModuleIndex:
    def __init__(self, main: ObjectFile, files: ModuleFiles) -> None:
        self.binary = Binary(main, files)
        self.functions = Functions(self.binary)
        self.resolver = BranchTargets(self.binary, self.functions)
        self.conventions = CallingConventions(self.binary, self.functions)
        self.twins = Twins(self.binary, self.functions)
        self.pointers = PointerUses(self)
        self.types = Types()
        self.callees = Callees(self.binary, self.resolver)
        self.memos: dict[object, Any] = {}
        """What the layers above have worked out about this module, to be dropped with it."""
        self._bodies: dict[Function, Body] = {}
        self._exits: dict[Function, list[Transfer]] = {}
        self._signal_returns: dict[int, bool] = {}
        self._sources: dict[int, list[Source]] = {}

    def body(self, function: Function) -> Body:
        if function not in self._bodies:
            self._bodies[function] = self.new_body(function)
        return self._bodies[function]

    def exits(self, function: Function) -> list[Transfer]:
        """Those of its body, for a search that will go on to the functions that they lead to."""
        if function not in self._exits:
            body = self.body(function)
            self._exits.update((each, []) for each in recall_functions_behind(body))
            self._exits[function] = body.exits
        return self._exits[function]

    def new_body(self, function: Function) -> Body:
        """One that is not kept, for a pass over every function."""
        return Body(function, self)

    def describe(self, address: int) -> list[Source]:
        """The calls inlined at `address`, innermost first, then the function that holds it."""
        if address not in self._sources:
            function = self.functions.at(address)
            self._sources[address] = describe_address(function, address) if function else [Source()]
        return self._sources[address]

    def describe_call(self, address: int) -> list[Source]:
        """The same within a call, less the line and the inlined calls that may not hold."""
        sources, function = self.describe(address), self.functions.at(address)
        depth = shared_depth(self.body(function), address) if function else None
        depth = depth and min(depth, len(sources))
        if depth is None:
            return sources
        return [
            sources[-depth]._replace(line=None, column=None),
            *sources[len(sources) - depth + 1 :],
        ]

    def name_of(self, callee: Callee) -> str:
        """What to call a branch's target in a message. A clone goes by its function's name."""
        if not callee.names:
            return f"{callee.address or 0:#x}"
        symbol = callee.names[0]
        return function_name(symbol if is_mangled(symbol) else symbol_stem(symbol) or symbol)

    def has_function_named(self, symbol: str) -> bool:
        """Whether the module defines or imports it."""
        return symbol in self.resolver.by_source_name or symbol in self.binary.imported_names

    def is_constant(self, address: int) -> bool:
        """Whether only the loader writes there, if anyone does."""
        section = self.binary.main.section_at(address)
        return section is not None and is_constant(section)

    def is_compiled(self, function: Function) -> bool:
        """Whether it was made by a toolchain whose ways of entering a function we know.

        Code that a runtime has generated ahead of time, as V8's is, has no unwind entry.
        """
        if self.conventions.at(function.entry).hides_addresses:
            return False
        return (
            function.is_described
            or self.binary.main.format == "macho"
            or bool(self.binary.unwind.rows(function.entry))
        )

    def side_entries(self, function: Function) -> set[int]:
        """Where other functions call or jump into the middle of one that may be assembly."""
        references = None if function.subprogram else self.binary.references
        if references is None:
            return set()
        return {
            target
            for start, end in function.ranges
            for target, source in references.branches_into(start, end)
            if target != function.entry and source not in function
        }

    def may_be_entered_anyhow(self, function: Function) -> bool:
        """Whether an indirect call or jump may lead to it, as far as we can tell."""
        if function.entry in self.binary.export_names:  # Spares the sweep.
            return True
        references = self.binary.references
        if references is None or not self.is_compiled(function):
            return True
        if references.is_taken(function.entry) or self._is_resumed_by_callee(function):
            return True
        # In what a compiler made, any other address that is taken is a label for its own use.
        body = self.body(function)
        return function.subprogram is None and any(
            source not in function
            and body.account.instruction_holding(target) == target
            and not (body.indirect_jumps and body.is_frame_set_up(target))
            for start, end in function.ranges
            for target, source in references.pointers_into(start, end)
        )

    def _is_resumed_by_callee(self, function: Function) -> bool:
        """With -fsplit-stack, `__morestack` calls the code that follows its caller's `ret`.

        Nothing else puts a `ret` right after a call, since that leaves the stack misaligned.
        """
        return self.binary.main.arch == "x86_64" and any(
            self.binary.read(branch.end, 1) == b"\xc3" and branch.end + 1 in function
            for branch in self.body(function).branches
            if branch.is_call
        )

    def jumpers(self, function: Function) -> list[Function] | None:
        """Functions that may jump to this one. None if anything may: its address is taken."""
        references = None if self.may_be_entered_anyhow(function) else self.binary.references
        jumpers: dict[Function, None] = {}
        for start, _ in function.ranges:
            piece = self.binary.layout.piece_at(start)
            sources = references and piece and references.jumpers(piece)
            if sources is None:
                return None
            for source in sources:
                jumper = self.functions.at(source.start)
                if jumper is None or self.resolver.is_stub(source.start):
                    return None
                jumpers[jumper] = None
        return [jumper for jumper in jumpers if jumper is not function]

    def is_signal_return(self, address: int) -> bool:
        """Whether a signal handler returns to `address`."""
        if address not in self._signal_returns:
            self._signal_returns[address] = self._is_trampoline(address)
        return self._signal_returns[address]

    def _is_trampoline(self, address: int) -> bool:
        isa = self.binary.isa
        if isa is not None and self.binary.read(address, 16).startswith(
            isa.ABI.signal_frame.trampolines
        ):
            return True
        piece = self.binary.layout.piece_at(address)
        return piece is not None and any(s.name in SIGNAL_TRAMPOLINES for s in piece.symbols)

    def follows_no_call(self, address: int) -> bool:
        """True only if the code before `address` is known, and is not a call."""
        if self.binary.isa is None:
            return False
        function = self.functions.at(within_call(address))
        if function is None:
            piece = self.binary.layout.piece_at(address)
            return piece is not None and piece.start == address
        body = self.body(function)
        return body.is_decoded(within_call(address)) and body.call_returning_to(address) is None
