"""Where the modules of a report lay that gives only names and addresses.

A module is loaded at a page boundary, so an address keeps its low bits. Few places in a binary
have those bits and the name that the report gives, and fewer still follow a call.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from callsites.catalogue.modules import Catalogue
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name, is_mangled, symbol_stem
from callsites.model.report import Callers, FoundBy, Module, Report, ReportedFrame, Stack

_PAGE = 4096
_LONGEST_NAME = 2048
_FITS_PER_MISFIT = 4  # Unwinders end in junk, and tools choose among aliases.


class _Sighting(NamedTuple):
    """What a frame says about a module that holds it."""

    address: int
    word: str | None
    symbol_offset: int | None
    callers: Callers | None
    """None unless it is known to have made a call."""


@lru_cache(maxsize=65536)
def _word(name: str | None) -> str | None:
    """The unqualified name, which a mangled symbol contains too."""
    if name is None or len(name) > _LONGEST_NAME:
        return None
    name = function_name(name).replace("(anonymous namespace)", "")
    if operator := re.search(r"\boperator(\(\)|\W[^(]*)", name):
        return operator[0].rstrip()
    for _ in range(name.count("<")):
        name = re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", name)
    match = re.search(r"(?:^|::~?| )([A-Za-z_]\w*)(?:\.[\w.]+)?$", name.partition("(")[0][-200:])
    return match[1] if match else None


def _has_word(symbol: str, word: str) -> bool:
    if word.startswith("operator") and not word.isidentifier():
        return _word(symbol) == word
    if is_mangled(symbol):
        return f"{len(word)}{word}" in symbol
    return symbol_stem(symbol).endswith(word)  # Sanitizers drop the prefixes of interceptors.


class _Anchors:
    """A memo of one module's answers."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index = index
        self._base = index.binary.main.base_address
        self.size = index.binary.main.end_address - self._base
        self.fixed_load = self._base if index.binary.main.position_dependent else None
        self.loads = lru_cache(maxsize=65536)(self._loads)
        self.fit = lru_cache(maxsize=65536)(self._fit)

    def _loads(self, seen: _Sighting) -> list[int]:
        """The load addresses at which the module has such a function there."""
        loads = []
        for start, end in self._index.binary.code_ranges:
            for address in range(start + (seen.address - start) % _PAGE, end + 1, _PAGE):
                if self._is_named(address, seen):
                    loads.append(seen.address - address + self._base)
        return loads

    def _is_named(self, address: int, seen: _Sighting) -> bool:
        pieces = map(self._index.binary.layout.piece_at, (address, address - 1))
        return any(
            _has_word(symbol.name, seen.word)
            for piece in pieces
            if piece and seen.word and seen.symbol_offset in (None, address - piece.start)
            for symbol in piece.symbols
        )

    def load_for_file_offset(self, offset: int) -> list[int]:
        """Newer versions of perf print file offsets."""
        return [
            section.offset - section.address + self._base
            for section in self._index.binary.main.sections
            if section.executable and section.offset and 0 <= offset - section.offset < section.size
        ]

    def _fit(self, seen: _Sighting, load: int) -> bool | None:
        """None if the frame says nothing either way."""
        index, address = self._index, seen.address - load + self._base
        function = index.functions.at(address - (seen.callers is not None))
        if index.is_signal_return(address):
            return None
        if function is None:  # A stub, or code without bounds, has no name to give.
            is_stub = index.resolver.is_stub(address)
            is_unnamed = is_stub or not (seen.word and index.binary.layout.has_symbols)
            return None if is_unnamed and 0 <= seen.address - load < self.size else False
        if (
            seen.word
            and function.symbols
            and not self._is_named(address, seen._replace(symbol_offset=None))
        ):
            sources = index.describe(address - (seen.callers is not None))
            if all(_word(source.function) != seen.word for source in sources):
                return False
        body = index.body(function)
        if seen.callers is None or not body.is_decoded(address - 1):
            return bool(seen.word and function.symbols) or None
        may_be_inside = seen.callers in (Callers.INSIDE_CALLS, Callers.SAMPLED)
        return any(
            (branch.is_call or seen.callers is Callers.OR_AFTER_JUMPS)
            and (branch.address if may_be_inside else branch.end) <= address <= branch.end
            for branch in body.branches
        )


def _anchors_of(index: ModuleIndex) -> _Anchors:
    if _Anchors not in index.memos:
        index.memos[_Anchors] = _Anchors(index)
    anchors: _Anchors = index.memos[_Anchors]
    return anchors


def _sightings(stack: Stack) -> Iterator[tuple[ReportedFrame, _Sighting]]:
    for depth, frame in enumerate(stack.frames):
        if frame.address is not None and frame.found_by is not FoundBy.SYNTHESIS:
            word = _word(frame.sources[-1].function) if frame.sources else None
            # What a signal interrupted made no call; nor did a row that only hosts the first.
            is_first = stack.starts_at_pc and depth <= stack.may_hide_inlining
            is_pc = is_first or frame.found_by is FoundBy.SIGNAL
            callers = None if is_pc else stack.callers
            yield frame, _Sighting(frame.address, word, frame.symbol_offset, callers)


def _holds(anchors: _Anchors, seen: list[_Sighting], load: int, least: int) -> bool:
    verdicts = Counter(anchors.fit(each, load) for each in seen)
    return verdicts[True] >= max(least, _FITS_PER_MISFIT * verdicts[False])


def anchor(report: Report, catalogue: Catalogue) -> tuple[Report, list[str]]:
    """The report with its frames tied to modules, and notices about those that could not be."""
    return _Anchoring(report, catalogue).run()


class _Anchoring:
    def __init__(self, report: Report, catalogue: Catalogue) -> None:
        self._report = report
        self._catalogue = catalogue
        self._modules = list(report.modules)
        self._seen = [pair for stack in report.stacks for pair in _sightings(stack)]
        self._placed: dict[int, range] = {}
        self._notices: list[str] = []

    def _index(self, number: int) -> ModuleIndex | None:
        return self._catalogue.find(self._modules[number]).member.module

    def run(self) -> tuple[Report, list[str]]:
        for number in range(len(self._modules)):
            self._seek_as_library(number)
            self._check_stated(number)
        self._solve(range(len(self._modules)))
        if any(seen.word and not frame.within for frame, seen in self._loose()):
            listed = len(self._modules)
            self._modules += self._catalogue.likely_modules(self._modules)
            self._solve(range(listed, len(self._modules)))
            self._drop_unused(listed)
        if any(self._may_be_placed(*each) for each in self._loose()):
            self._notices.append(
                "a stack gives no load addresses, and some of its frames fit no binary at one "
                "place, so nothing is added there; give the very build that ran with --exe or -d"
            )
        stacks = [s._replace(frames=[*map(self._tied, s.frames)]) for s in self._report.stacks]
        return self._report._replace(stacks=stacks, modules=self._modules), self._notices

    def _may_be_placed(self, frame: ReportedFrame, seen: _Sighting) -> bool:
        """A module that was not found has a notice of its own."""
        if frame.within:
            return len(frame.within) == 1 and self._index(frame.within[0]) is not None
        unplaced = (n for n in range(len(self._report.modules)) if n not in self._placed)
        return bool(seen.word) or any(map(self._index, unplaced))

    def _seek_as_library(self, number: int) -> None:
        """Some tools give only a library's name, and the program knows where it is."""
        module = self._modules[number]
        if module.name and "/" not in module.path and self._index(number) is None:
            for library in self._catalogue.likely_modules(self._report.modules):
                if library.name == module.name:
                    self._modules[number] = module._replace(path=library.path)

    def _drop_unused(self, listed: int) -> None:
        """A program that was merely tried must not take part in the binding of symbols."""
        for number in range(listed, len(self._modules)):
            if number not in self._placed:
                self._modules[number] = Module("", 0, 0)

    def _loose(self) -> list[tuple[ReportedFrame, _Sighting]]:
        return [
            (frame, seen)
            for frame, seen in self._seen
            if frame.relative_to is None and self._holder(frame) is None
        ]

    def _holder(self, frame: ReportedFrame) -> int | None:
        holders = [
            n for n in frame.within or self._placed if frame.address in self._placed.get(n, ())
        ]
        return holders[0] if holders and len(frame.within) < 2 else None

    def _check_stated(self, number: int) -> None:
        """Without an id, a file must at least fit the frames that are said to be in it."""
        module, index = self._modules[number], self._index(number)
        anchors = _anchors_of(index) if index else None
        if module.load_address is not None:
            size = anchors.size if anchors else module.size or 0
            self._placed[number] = range(module.load_address, module.load_address + size)
        if index is None or anchors is None or module.build_id:
            return
        base = index.binary.main.base_address
        seen = [
            each._replace(address=each.address - base * (each.address >= anchors.size))
            for frame, each in self._seen
            if frame.relative_to == number
        ]
        if not _holds(anchors, seen, 0, 0):
            self._reject(number, index)

    def _reject(self, number: int, index: ModuleIndex) -> None:
        module = self._modules[number]
        self._notices.append(
            f"{module.name}: {index.binary.main.path} was not used: the stack does not fit its "
            "code; give the very build that ran with -d"
        )
        self._modules[number] = module._replace(is_ruled_out=True)

    def _solve(self, numbers: range) -> None:
        loose = self._loose()
        found: dict[int, range] = {}
        for number in numbers:
            index = None if number in self._placed else self._index(number)
            if index is not None and all(
                index is not self._index(n) for n in [*found, *self._placed]
            ):
                place = self._place(_anchors_of(index), number, loose)
                found.update({} if place is None else {number: place})
        claims = {
            number: {seen for frame, seen in loose if not frame.within and seen.address in place}
            for number, place in found.items()
        }
        for number, place in found.items():
            own = claims[number]
            # Two builds, or two chance matches, may claim one frame. The one that fits more wins.
            if not any(
                own & other and len(other) >= len(own) for n, other in claims.items() if n != number
            ):
                self._placed[number] = place
                self._modules[number] = self._modules[number]._replace(load_address=place.start)

    def _place(
        self, anchors: _Anchors, number: int, loose: list[tuple[ReportedFrame, _Sighting]]
    ) -> range | None:
        own = [seen for frame, seen in loose if frame.within == (number,)]
        free = [seen for frame, seen in loose if not frame.within]
        votes = Counter(load for seen in {*own, *free} if seen.word for load in anchors.loads(seen))
        if not votes and own and own[0].callers in (Callers.SAMPLED, None) and not own[0].word:
            votes = Counter(anchors.load_for_file_offset(own[0].address))
        if anchors.fixed_load is not None and not own:
            votes = Counter({load: n for load, n in votes.items() if load == anchors.fixed_load})
        fitting = [
            (count, load)
            for load, count in votes.most_common(16)
            if _holds(
                anchors, own + [s for s in free if 0 <= s.address - load < anchors.size], load, 1
            )
        ]
        if not fitting or (len(fitting) > 1 and fitting[0][0] == fitting[1][0]):
            return None
        return range(fitting[0][1], fitting[0][1] + anchors.size)

    def _tied(self, frame: ReportedFrame) -> ReportedFrame:
        if frame.address is None:
            return self._by_name(frame)
        if frame.relative_to is not None or not frame.within:
            return frame
        holders = [n for n in frame.within if frame.address in self._placed.get(n, ())]
        if len(frame.within) > 1:
            word = _word(frame.sources[-1].function) if frame.sources else None
            seen = _Sighting(frame.address, word, frame.symbol_offset, None)
            holders = [n for n in holders if self._is_at(n, seen)]
        if len(holders) == 1:
            start = self._placed[holders[0]].start
            return frame._replace(address=frame.address - start, relative_to=holders[0])
        # Its address must not be taken for one in some other module.
        module = self._modules[frame.within[0]] if len(frame.within) == 1 else Module("")
        is_found = self._catalogue.find(module).member.module is not None
        stand_in = module._replace(load_address=0, size=0, is_ruled_out=is_found)
        if stand_in not in self._modules:
            self._modules.append(stand_in)
        return frame._replace(relative_to=self._modules.index(stand_in))

    def _is_at(self, number: int, seen: _Sighting) -> bool:
        index = self._index(number)
        return index is not None and self._placed[number].start in _anchors_of(index).loads(seen)

    def _by_name(self, frame: ReportedFrame) -> ReportedFrame:
        """GDB leaves out a pc at the start of a line. The solver needs only the function."""
        name = frame.sources[-1].function if frame.sources else None
        word = _word(name)
        if name is None or word is None:
            return frame
        placed = [self._modules[number] for number in self._placed]
        found = {
            function: module
            for module in [*self._catalogue.libraries_of(placed), *placed]
            if (index := self._catalogue.find(module).member.module)
            for symbol in index.binary.symbols
            if _has_word(symbol.name, word)
            and name in (symbol_stem(symbol.name), function_name(symbol.name))
            if (function := index.functions.at(symbol.address))
        }
        if len(found) != 1:
            return frame
        ((function, module),) = found.items()
        self._modules += [module] * (module not in self._modules)
        offset = function.entry - function.binary.main.base_address
        return frame._replace(
            address=offset, relative_to=self._modules.index(module), is_placed_by_name=True
        )
