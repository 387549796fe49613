"""Places the frames for which a report gives a name, and perhaps a line, but no address.

The name gives the function. Its return address is that of a call on that line from which tail
calls can lead to the frame below. If several such calls would add different frames, none is taken.
"""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from callsites.backtrace.code_points import CodePoint, code_point
from callsites.backtrace.gap.bridge import Bridge, Bridges, Erased, bridges_of
from callsites.backtrace.options import Options
from callsites.backtrace.places import place_frames
from callsites.backtrace.report.claims import has_word, is_called, word_of
from callsites.catalogue.modules import Catalogue
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.model.addresses import FileAddress
from callsites.model.frames import Gap, GapReason
from callsites.model.report import FoundBy, Module, ReportedFrame, Source, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.solver import ANY

_NO_PATH = [Gap("certain", GapReason.NO_PATH)]
_MOST_MISSES = 1000
_LONGEST_MISS = 200
_NOT_FOUND = (
    "a stack gives names in place of addresses, and some fit no single function, so nothing is "
    "added there; give the very build that ran with --exe or -d, or log the addresses"
)


def lacks_addresses(stack: Stack) -> bool:
    return stack.may_omit_addresses and any(map(_has_only_name, stack.frames))


def _has_only_name(frame: ReportedFrame) -> bool:
    is_named = bool(frame.sources and frame.sources[-1].function)
    return frame.address is None and is_named and frame.found_by is not FoundBy.SYNTHESIS


class _FunctionBelow(NamedTuple):
    """The function that ran below a frame."""

    function: Function
    inlinable_name: str | None
    """Set if all that is known is a name, which may also be that of an inlined copy."""


class NamedFrames:
    """Seeks names in the modules that a report lists, and in those that it may have left out."""

    def __init__(self, catalogue: Catalogue, modules: list[Module]) -> None:
        self._catalogue = catalogue
        self._candidates = [self._loaded(module) for module in modules]
        self.notices: list[str] = []

    def _loaded(self, module: Module) -> LoadedModule:
        return self._catalogue.find(module).loaded_as(module)

    def placed(self, stacks: list[Stack], modules: list[Module]) -> list[Stack]:
        """Adds to `modules` those in which a name was found."""
        stacks = [
            stack._replace(frames=[self._with_function(frame, modules) for frame in stack.frames])
            for stack in stacks
        ]
        found = [self._catalogue.find(module) for module in modules]
        members = tuple({each.member: None for each in found if each.member.name})
        bridges = bridges_of(self._catalogue.program(members, False), Options())
        space = AddressSpace([self._loaded(module) for module in modules])
        return [_with_calls(stack, space, bridges) for stack in stacks]

    def _with_function(self, frame: ReportedFrame, modules: list[Module]) -> ReportedFrame:
        if not _has_only_name(frame):
            return frame
        source = frame.sources[-1]
        found = {
            function: loaded
            for loaded in [self._candidates[number] for number in frame.within] or self._candidates
            if loaded.index
            for function in functions_named(loaded.index, source.function or "")
            if _may_hold(loaded.index, function, source)
        }
        if len(found) != 1:
            self.notices = [_NOT_FOUND]
            return frame
        ((function, loaded),) = found.items()
        indexes = [self._loaded(module).index for module in modules]
        if loaded.index not in indexes:
            modules.append(loaded.module)
            indexes.append(loaded.index)
        entry = (indexes.index(loaded.index), function.entry)
        return frame._replace(function_entry=entry, is_placed_by_name=True)


def functions_named(index: ModuleIndex, name: str) -> list[Function]:
    known: dict[str, list[Function]] = index.memos.setdefault(NamedFrames, {})
    if name in known:
        return known[name]
    word = word_of(name)
    text = word if word and word.isidentifier() else ""  # An operator's symbol does not spell it.
    symbols = index.binary.layout.names_containing(text) if word else []
    found = [
        function
        for symbol, address in symbols
        if word and has_word(symbol, word) and is_called(symbol, name)
        if (function := index.functions.at(address))
    ]
    if found or (len(known) < _MOST_MISSES and len(name) < _LONGEST_MISS):
        known[name] = found
    return found


def _may_hold(index: ModuleIndex, function: Function, source: Source) -> bool:
    """Whether a function has code in the file that a row names. Namesakes in others are not it."""
    if source.file is None or not index.describe(function.entry)[-1].file:
        return True
    return any(_is_in_file(each, source) for each in _sources_in(index, function))


def _sources_in(index: ModuleIndex, function: Function) -> Iterator[Source]:
    for instruction in index.body(function).values.instructions:
        yield from index.describe(instruction.address)


def _is_in_file(found: Source, stated: Source) -> bool:
    return posixpath.basename(found.file or "") == posixpath.basename(stated.file or "")


def _with_calls(stack: Stack, space: AddressSpace, bridges: Bridges) -> Stack:
    frames, below = list(stack.frames), None
    for depth, place in enumerate(place_frames(stack, space)):
        frame, function = frames[depth], place.named_function
        if not place.is_physical:
            continue
        if function is None or frame.function_entry is None or not frame.is_placed_by_name:
            known = place.code and not place.is_signal_return and place.code.function
            below = _FunctionBelow(known, None) if known else None
            continue
        source, number = frame.sources[-1], frame.function_entry[0]
        address = below and _return_address(function, source, below, bridges)
        if address:
            offset = space.modules[number].offset_of(address)
            frames[depth] = frame._replace(address=offset, relative_to=number, function_entry=None)
        # A row without a file has its name from the symbol table, which knows no inlining.
        below = _FunctionBelow(function, word_of(source.function) if source.file else None)
    return stack._replace(frames=frames)


def _return_address(
    caller: Function, source: Source, callee: _FunctionBelow, bridges: Bridges
) -> FileAddress | None:
    index = bridges.program.module_of(caller)
    # Boost names the code at the return address, which a call that never returns may have left.
    ends = [caller.entry, *(branch.end for branch in index.body(caller).branches if branch.is_call)]
    possible: list[tuple[CodePoint, Bridge]] = []
    for end in ends:
        code = code_point(index, FileAddress(end), False, False, False)
        if code.function and code.follows_call() and _is_on_line(code, source):
            bridge = bridges.between(code.function, code.address, callee.function)
            if bridge.items != _NO_PATH or _may_reach_copy(code, callee, bridges, bridge):
                possible.append((code, bridge))
    if not possible or any(bridge.items != possible[0][1].items for _, bridge in possible):
        return None
    for code, bridge in possible:
        if code.function is not caller or _may_reach_copy(code, callee, bridges, bridge):
            return None
    return possible[0][0].address


def _is_on_line(code: CodePoint, source: Source) -> bool:
    """Some tools give the line of the call, and others that of the next instruction."""
    if source.line is None:
        return True
    places = [*code.sources(), *code.module.describe(code.address)]
    return any(each.line == source.line and _is_in_file(each, source) for each in places)


def _may_reach_copy(
    code: CodePoint, callee: _FunctionBelow, bridges: Bridges, bridge: Bridge
) -> bool:
    """Whether the frame below may be another function, into which the one named was inlined."""
    claims_nothing = bridge.items != _NO_PATH and not any(
        isinstance(i, Erased) for i in bridge.items
    )
    if callee.inlinable_name is None or code.function is None or claims_nothing:
        return False
    program, call = bridges.program, code.module.body(code.function).call_returning_to(code.address)
    assert call is not None
    reached = program.solve(call, callee.function).considered
    if any(ANY in edge.targets for edges in reached.values() for edge in edges):
        return True
    return any(
        word_of(source.function) == callee.inlinable_name
        for node in reached
        if isinstance(node, Function) and node is not callee.function
        for source in _sources_in(program.module_of(node), node)
    )
