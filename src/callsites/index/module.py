"""A module's index: the one object through which the jobs ask about a binary."""

from functools import cached_property
from typing import Any

from callsites.debugfiles.module_files import ModuleFiles
from callsites.dwarf.declarations import Declaration
from callsites.index.binary import Binary
from callsites.index.callees import Callee, Callees
from callsites.index.destinations import BranchTargets
from callsites.index.functions import Function, Functions
from callsites.index.names import function_name, is_mangled, symbol_stem
from callsites.index.symbolize import declaration_of, describe_address
from callsites.index.transfers import Body
from callsites.index.values import Dataflow
from callsites.isa.abi import SIGNAL_TRAMPOLINES
from callsites.model.report import Source
from callsites.objects.base import ObjectFile


class ModuleIndex:
    def __init__(self, main: ObjectFile, files: ModuleFiles) -> None:
        self.binary = Binary(main, files)
        self.functions = Functions(self.binary)
        self.resolver = BranchTargets(self.binary, self.functions)
        self.callees = Callees(self.binary, self.resolver)
        self.memos: dict[object, Any] = {}
        """What the layers above have worked out about this module, to be dropped with it."""
        self._bodies: dict[Function, Body] = {}
        self._dataflows: dict[Function, Dataflow] = {}
        self._signal_returns: dict[int, bool] = {}
        self._sources: dict[int, list[Source]] = {}

    def body(self, function: Function) -> Body:
        if function not in self._bodies:
            self._bodies[function] = self.new_body(function)
        return self._bodies[function]

    def new_body(self, function: Function) -> Body:
        """One that is not kept, for a pass over every function."""
        return Body(function, self.resolver)

    def dataflow(self, function: Function) -> Dataflow:
        if function not in self._dataflows:
            self._dataflows[function] = Dataflow(self.body(function))
        return self._dataflows[function]

    def describe(self, address: int) -> list[Source]:
        """The calls inlined at `address`, innermost first, then the function that holds it."""
        if address not in self._sources:
            function = self.functions.at(address)
            self._sources[address] = describe_address(function, address) if function else [Source()]
        return self._sources[address]

    def name_of(self, callee: Callee) -> str:
        """What to call a branch's target in a message. A clone goes by its function's name."""
        if not callee.names:
            return f"{callee.address or 0:#x}"
        symbol = callee.names[0]
        return function_name(symbol if is_mangled(symbol) else symbol_stem(symbol) or symbol)

    def has_function_named(self, symbol: str) -> bool:
        """Whether the module defines or imports it."""
        return symbol in self.resolver.by_source_name or symbol in self.binary.imported_names

    def jumpers(self, function: Function) -> list[Function] | None:
        """Functions that may jump to this one. None if anything may: its address is taken."""
        if function.entry in self.binary.exported_addresses:  # Spares the sweep.
            return None
        references, layout = self.binary.references, self.binary.layout
        jumpers: dict[Function, None] = {}
        for start, _ in function.ranges:
            piece = layout.piece_at(start)
            if references is None or piece is None:
                return None
            # A pointer to a split-off part is a label, which only the function itself uses.
            is_taken = start == function.entry and references.is_taken(piece)
            sources = None if is_taken else references.jumpers(piece)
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
        function = self.functions.at(address - 1)
        if function is None:
            piece = self.binary.layout.piece_at(address)
            return piece is not None and piece.start == address
        body = self.body(function)
        return body.is_decoded(address - 1) and body.call_returning_to(address) is None

    @cached_property
    def _may_fold(self) -> bool:
        return self.binary.main.may_fold_functions()

    @cached_property
    def injects_calls(self) -> bool:
        """Go's runtime makes it look as if an interrupted instruction had been a call."""
        return self.binary.main.has_section(".gopclntab") or self.binary.main.has_section(
            ".note.go.buildid"
        )

    def twins(self, function: Function) -> list[str]:
        """The symbols of the source functions that the linker folded into this body, if several."""
        dwarf = self.binary.dwarf
        if len(function.symbols) < 2 or dwarf is None or not self._may_fold:
            return []
        symbols = {function_name(s.name): s.name for s in function.symbols if not s.is_label}
        if len(symbols) < 2:
            return []
        defined = sorted(name for name in symbols.values() if dwarf.defines(name))
        return defined if len(defined) > 1 else []

    def is_other_twin(self, function: Function, origin: Declaration) -> bool:
        """Whether a call to `origin` enters this body under another name than its DWARF has."""
        own, name = declaration_of(function), origin.symbol_name
        if (
            own is None
            or name is None
            or function_name(name) == function_name(own.symbol_name or "")
        ):
            return False
        if not any(symbol.name == name for symbol in function.symbols):
            return False
        return origin.is_definition or any(
            function_name(twin) == function_name(name) for twin in self.twins(function)
        )
