"""The functions to which an indirect branch probably went, given the one found running below it.

The search goes backwards from the running function, across modules, to all that can reach it by
jumps. Each is then graded by how well the uses of its address fit where the branch read its target.
"""

import posixpath
from collections.abc import Sequence, Set
from enum import IntEnum
from typing import NamedTuple

from callsites.index.functions import Function
from callsites.index.indirect import Origin, stores_at, written_by
from callsites.index.layout import Piece
from callsites.index.module import ModuleIndex
from callsites.index.pointers import LOOKED_UP, Use, UseKind
from callsites.index.symbolize import declaration_of
from callsites.index.transfers import Body
from callsites.index.types import PointerType
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.tailcall.linker import is_loader

_MOST_TYPED = 32
_FIRST_RUST_METHOD = 0x18


class Fit(IntEnum):
    NONE = 0
    """No module takes its address, or it stands only in other slots of vtables."""
    POOR = 1
    """It stands elsewhere, and would have had to be copied. Only its type can speak for it."""
    POSSIBLE = 2
    """Its address goes where we cannot follow, or stands at the same offset in some object."""
    EXACT = 3
    """It stands in the very variable, table, field or slot of a vtable. Then no other counts."""


class Candidate(NamedTuple):
    module: ModuleIndex
    entry: int
    uses: list[tuple[ModuleIndex, Use]]

    @property
    def is_method(self) -> bool:
        return any(use.kind is UseKind.VIRTUAL for _, use in self.uses)


def candidates_for(
    running: Function, home: ModuleIndex, caller: ModuleIndex, modules: Sequence[ModuleIndex]
) -> list[Candidate] | None:
    """The running function and all in some modules that can jump to it.

    None if they are too many, or not known. `caller` is the module of the branch.
    """
    if home.conventions.at(running.entry).hides_addresses:
        return None
    layout = home.binary.layout
    pending = [(home, piece) for start, _ in running.ranges if (piece := layout.piece_at(start))]
    seen, found = set(pending), list[Candidate]()
    for module, piece in pending:
        references = module.binary.references
        jumpers = references and references.jumpers(piece)
        if jumpers is None or len(pending) > limits.LIKELY_CANDIDATES:
            return None
        own = module.pointers.of(piece.start)
        mentions = [(module, own)]
        for address in (piece.start, *own.resolvers):
            for name in module.binary.export_names.get(address, ()):
                users = [each for each in modules if name in each.pointers.import_slots]
                mentions += [(user, user.pointers.of(name)) for user in users]
                if caller is not module and caller not in users and _may_look_up(caller, name):
                    mentions.append((caller, LOOKED_UP))
        uses = [(user, use) for user, mentioned in mentions for use in mentioned.uses]
        found.append(Candidate(module, piece.start, uses))
        sources: list[tuple[ModuleIndex, Piece | None]] = [(module, each) for each in jumpers]
        for user, mentioned in mentions:
            sources += [(user, user.binary.layout.piece_at(jump)) for jump in mentioned.jumps]
        for user, source in sources:
            if source is not None and (user, source) not in seen:
                seen.add((user, source))
                pending.append((user, source))
    return [candidate for candidate in found if candidate.uses]


def _may_look_up(module: ModuleIndex, name: str) -> bool:
    """Whether it can ask for a function's address by name, and has this name as a constant."""
    imports = module.pointers.import_slots
    is_caller_of_loader = "dlsym" in imports or "dlvsym" in imports
    can_ask = is_caller_of_loader or is_loader(module.binary.dependencies.own_name or "")
    return can_ask and module.pointers.has_string(name)


def fitting(
    candidates: list[Candidate],
    body: Body,
    branch: Branch,
    libraries: Set[ModuleIndex],
    counts_givers: bool,
) -> list[Candidate]:
    """Those to which a branch may have gone. `libraries` are those that its module needs.

    If it `counts_givers`, so may a candidate that stores one that fits: a rival that stops a guess.
    """
    if not candidates:
        return []
    origin = body.origin_of_target(branch)
    fits = [
        max(_fit(use, origin, user, body.module, libraries) for user, use in each.uses)
        for each in candidates
    ]
    # A pointer that is chosen or passed on first is not seen to stand in the variable.
    writes = writes_to_target(body, branch) if Fit.EXACT in fits else []
    stored = (written_by(body.module, write) for write in writes)
    if any(None in each or len(each) > 1 for each in stored):
        fits = [min(fit, Fit.POSSIBLE) for fit in fits]
    graded = [
        (each, fit)
        for each, fit in zip(candidates, fits, strict=True)
        if fit >= Fit.POOR and not (_is_for_start_up(each) and not _starts_programs(body))
    ]
    if 1 < len(graded) <= _MOST_TYPED and body.function.subprogram is not None:
        called = body.module.types.called_by(body, branch)
        graded = [(each, _by_type(each, fit, called)) for each, fit in graded]
    exact = [each for each, fit in graded if fit is Fit.EXACT]
    if not exact:
        return [each for each, fit in graded if fit is Fit.POSSIBLE]
    if origin.is_virtual or not counts_givers:
        return exact
    # A function that stores the next handler is probably a handler too.
    givers = {giver for each in exact for giver in _givers(each)}
    return [
        each
        for each, fit in graded
        if fit is Fit.EXACT or (fit is Fit.POSSIBLE and (each.module, each.entry) in givers)
    ]


def _givers(candidate: Candidate) -> list[tuple[ModuleIndex, int]]:
    """The functions that store or pass on its address, by their modules and entries."""
    module = candidate.module
    pieces = map(module.binary.layout.piece_at, module.pointers.of(candidate.entry).givers)
    return [(module, piece.start) for piece in pieces if piece is not None]


def writes_to_target(body: Body, branch: Branch) -> list[int]:
    """The places that may write, by name, to the variable from which a branch has its target."""
    variable, module = body.origin_of_target(branch).variable, body.module
    if variable is None or module.is_constant(variable):
        return []
    references = module.binary.references
    if references is None:
        return []
    sources = [source for _, source in references.accesses_to(variable, variable + 1)]
    return [source for source in sources if stores_at(module, source) != []]


def _is_for_start_up(candidate: Candidate) -> bool:
    if all(use.kind is UseKind.START_UP for _, use in candidate.uses):
        return True
    function = candidate.module.functions.at(candidate.entry)
    return function is not None and any(each.name == "main" for each in function.symbols)


def _starts_programs(caller: Body) -> bool:
    """Whether it may be the code that calls `main`, and a module's constructors and destructors."""
    library = caller.function.binary.dependencies.own_name or ""
    symbol = caller.function.symbol.name if caller.function.symbol else ""
    is_linked_in = "libc" in symbol or symbol == "call_fini"
    return is_linked_in or library.startswith("libc.") or is_loader(posixpath.basename(library))


def _fit(
    use: Use, origin: Origin, user: ModuleIndex, caller: ModuleIndex, libraries: Set[ModuleIndex]
) -> Fit:
    # What a library does with a function of its own choosing seldom reaches the library's users.
    possible = Fit.POOR if user in libraries else Fit.POSSIBLE
    if use.kind in (UseKind.PASSED, UseKind.START_UP):
        return possible
    if use.kind is UseKind.VARIABLE:
        if user is caller and use.place == origin.variable:
            return Fit.EXACT
        return possible if origin == Origin() else Fit.POOR
    if use.kind is UseKind.VIRTUAL:
        if origin == Origin():
            return possible
        if origin.slot != use.place:
            return Fit.NONE
        # Any array or plain pointer is read at such offsets, and Rust keeps no method there.
        return Fit.EXACT if origin.is_virtual or use.place >= _FIRST_RUST_METHOD else Fit.POSSIBLE
    if origin.table is not None and user is caller and use.table is not None:
        return Fit.EXACT if 0 <= origin.table - use.table < (origin.stride or 1) else Fit.POOR
    if origin.slot is None:
        return possible
    place = use.place if origin.stride is None else use.place % origin.stride
    return Fit.POSSIBLE if place == origin.slot else Fit.POOR


def _by_type(candidate: Candidate, fit: Fit, called: PointerType) -> Fit:
    """The same method or field settles it, and another signature rules it out."""
    function, types = candidate.module.functions.at(candidate.entry), candidate.module.types
    if function is None or function.subprogram is None or called == PointerType():
        return fit
    if called.method is not None:
        declaration = declaration_of(function)
        name = (declaration and declaration.name) or called.method
        is_same = name == called.method or name[0] == called.method[0] == "~"
        return fit if is_same or candidate.module.twins.of(function) else Fit.NONE
    shape = types.shape(function)
    # C lets a function ignore its last arguments, and a caller the result.
    if shape and called.shape and not called.shape[1:].startswith(shape[1:]):
        return Fit.NONE
    own = [
        u.place
        for user, u in candidate.uses
        if u.kind is UseKind.VARIABLE and user is candidate.module
    ]
    fields = {types.field_holding(function, word) for word in own} if called.field else set()
    if called.field in fields:
        return Fit.EXACT
    is_only_in_tables = all(
        use.kind in (UseKind.VARIABLE, UseKind.TABLE) for _, use in candidate.uses
    )
    return Fit.POOR if fields and None not in fields and is_only_in_tables else fit
