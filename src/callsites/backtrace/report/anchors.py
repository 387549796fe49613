"""Ties the frames of a report to modules, where it gives no load addresses or no ids.

A module is loaded at a page boundary, so an address keeps its low bits. Few places in a binary
have those bits and the name that the report gives, and fewer still follow a call.
"""

from collections import Counter, defaultdict
from typing import Final, final

from callsites.backtrace.jit_names import name_profile
from callsites.backtrace.report.call_patterns import starts_where_calls_fit
from callsites.backtrace.report.claims import (
    Agreement,
    Claim,
    Comparison,
    claims_of,
    is_same_build,
)
from callsites.backtrace.report.named_frames import NamedFrames, functions_named, lacks_addresses
from callsites.catalogue.modules import Catalogue
from callsites.index.functions import Function
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.frames import GapReason
from callsites.model.records import make_record
from callsites.model.report import Callers, Module, Report, ReportedFrame, Stack
from callsites.process.address_space import LoadedModule

_MOST_STARTS: Final = 16
_MOST_ASKED: Final = 6
_FEWEST_SAMPLED: Final = 3
_UNPLACED: Final = "its module was found, but the report does not tell where that lay"
_CONTRADICTED: Final = "the report has another function or line there than the binary"
_LOOSE_FRAMES: Final = (
    "a stack gives no load addresses, and some of its frames fit no binary at one place, so "
    "nothing is added there; give the very build that ran with --exe or -d"
)


@final
class _Sighting:
    """A frame that has an address, and what it says of the code there."""

    def __init__(self, frame: ReportedFrame, claim: Claim) -> None:
        self.frame = frame
        self.claim = claim
        self.address = RuntimeAddress(frame.address or 0)
        self.is_absolute = frame.relative_to is None and frame.file_address is None
        """It gives only a run-time address."""
        self.is_free = self.is_absolute and not frame.within
        """It names no module."""
        self.module = frame.within[0] if len(frame.within) == 1 else frame.relative_to
        """The index of the one module that it names."""

    def address_in(self, module: LoadedModule) -> FileAddress:
        if self.frame.file_address is not None:
            return FileAddress(self.frame.file_address)
        return module.to_file(self.address if self.is_absolute else module.at_offset(self.address))

    def verdict_in(self, module: LoadedModule) -> Agreement:
        assert module.index is not None
        return Comparison.with_module(module.index).verdict(self.address_in(module), self.claim)


def anchor(report: Report, catalogue: Catalogue) -> tuple[Report, list[str]]:
    """The report with its frames tied to modules, and notices about those that could not be."""
    return _Anchoring(name_profile(report, catalogue.finder), catalogue).run()


def _clear_leaders(
    module: LoadedModule, comparison: Comparison, voters: list[tuple[RuntimeAddress, Claim]]
) -> Counter[int]:
    """The starts with the most votes, if the first few frames settle that. Else nothing.

    To seek a frame's places means to look at every page, but to test one place is quick. A start
    that none of the frames asked so far has proposed can get only the votes of the others.
    """
    votes: Counter[int] = Counter()
    for asked, (address, claim) in enumerate(voters[:_MOST_ASKED], 1):
        starts = {module.start_if(each, address) for each in comparison.candidates(address, claim)}
        if len(starts) > _MOST_STARTS:
            break
        for start in starts - votes.keys():
            place = module.moved_to(start)
            votes[start] = sum([comparison.is_candidate(place.to_file(a), c) for a, c in voters])
        most = max(votes.values(), default=0)
        if most > len(voters) - asked:
            return Counter({start: count for start, count in votes.items() if count == most})
    return Counter()


def _fitting(
    module: LoadedModule, votes: Counter[int], own: list[_Sighting], free: list[_Sighting]
) -> list[LoadedModule]:
    """The module at those starts that fit its frames, and among them have the most votes."""
    fitting: list[LoadedModule] = []
    for start, count in votes.most_common(_MOST_STARTS):
        if fitting and count < votes[fitting[0].start]:
            break
        place = module.moved_to(start)
        held = own + [seen for seen in free if place.holds(seen.address)]
        if is_same_build([seen.verdict_in(place) for seen in held], 1):
            fitting.append(place)
    return fitting


@final
class _Anchoring:
    def __init__(self, report: Report, catalogue: Catalogue) -> None:
        self._report = report
        self._catalogue = catalogue
        self._modules = list(report.modules)
        self._claims = [claims_of(stack) for stack in report.stacks]
        self._seen = [
            _Sighting(frame, claim)
            for stack, claims in zip(report.stacks, self._claims, strict=True)
            for frame, claim in zip(stack.frames, claims, strict=True)
            if claim is not None and frame.doubt is not GapReason.REPLACED
        ]
        self._said_to_be_in: defaultdict[int | None, list[_Sighting]] = defaultdict(list)
        for seen in self._seen:
            self._said_to_be_in[seen.module].append(seen)
        self._has_places = all(stack.has_placed_modules for stack in report.stacks)
        self._placed: dict[int, LoadedModule] = {}
        self._vouched: set[int] = set()
        """The modules whose ids leave no doubt that the right build was found."""
        self._rival_places: dict[int, list[LoadedModule]] = {}
        """For each module that fits equally well at several places, those."""
        self._notices = list(report.notices)

    def _loaded(self, module: Module) -> LoadedModule:
        return self._catalogue.find(module).loaded_as(module)

    def _is_found(self, number: int) -> bool:
        return self._loaded(self._modules[number]).index is not None

    def run(self) -> tuple[Report, list[str]]:
        listed = len(self._modules)
        for number in range(listed):
            self._seek_by_name(number)
            self._choose_arch(number)
            if self._report.may_name_program_by_title:
                self._seek_by_title(number)
            self._place_as_stated(number)
        self._infer_places(range(listed))
        by_names = any(map(lacks_addresses, self._report.stacks))
        if by_names or any(seen.claim.word and seen.is_free for seen in self._loose(None)):
            self._modules += self._catalogue.likely_modules(self._modules)
            self._infer_places(range(listed, len(self._modules)))
        named = NamedFrames(self._catalogue, self._modules) if by_names else None
        for number in range(len(self._modules)):
            if number not in self._placed:
                self._settle_unplaced(number, number < listed)
        if any(map(self._may_be_placed, self._loose())):
            self._notices.append(_LOOSE_FRAMES)
        stacks = [
            self._tied_stack(stack, claims)
            for stack, claims in zip(self._report.stacks, self._claims, strict=True)
        ]
        if named is not None:
            stacks = named.placed(stacks, self._modules)
            self._notices += named.notices
        return self._report._replace(stacks=stacks, modules=self._modules), self._notices

    def _tied_stack(self, stack: Stack, claims: list[Claim | None]) -> Stack:
        frames = [self._tied(frame, claims[depth]) for depth, frame in enumerate(stack.frames)]
        # GDB's stacks lack only the address of a pc, for which a name is enough.
        if not self._has_places and stack.has_statement_lines:
            frames = [self._by_name(f) if f.address is None else f for f in frames]
        return stack._replace(frames=frames)

    def _seek_by_name(self, number: int) -> None:
        """Some tools give only a module's name. The user, or the program, knows where it is."""
        module = self._modules[number]
        if module.name and "/" not in module.path and not self._is_found(number):
            listed = self._report.modules
            for other in [*listed, *self._catalogue.likely_modules(listed)]:
                if other.name == module.name and other.path != module.path:
                    self._modules[number] = module._replace(path=other.path)
                    return

    def _choose_arch(self, number: int) -> None:
        """An app has each library once for each ABI. Without an id, only the frames tell which."""
        module, own = self._modules[number], self._said_to_be_in[number]
        finder = self._catalogue.finder
        if not own or module.build_id or module.debug_id or module.arch or finder.arch:
            return
        arches = finder.arches_of(module.name)
        if len(arches) < 2:
            return
        fitting = [
            arch for arch in arches if self._fits(module._replace(arch=arch), number, own, 0)
        ]
        if len(fitting) == 1:
            self._modules[number] = module._replace(arch=fitting[0])
        elif fitting:
            self._modules[number] = module._replace(is_ruled_out=True)
            self._notices.append(
                f"{module.name}: the report does not tell which of its builds ran; "
                f"give --arch {' or '.join(fitting)}"
            )

    def _seek_by_title(self, number: int) -> None:
        """A name that leads to no fitting file may be the title of one of the user's programs."""
        module, own = self._modules[number], self._said_to_be_in[number]
        if not own or ".so" in module.name or self._fits(module, number, own, 0):
            return
        named = [each for each in self._report.modules if each.build_id]  # By `--exe`.
        # One return address may follow a call by chance, in a program that was merely nearby.
        for programs, fewest in (named, 1), (self._catalogue.likely_modules([]), 2):
            fitting = {
                loaded.index: program
                for program in programs
                if (loaded := self._loaded(program)).index and loaded.index.binary.main.is_program
                if self._fits(program, number, own, fewest)
            }
            if len(fitting) == 1:
                (program,) = fitting.values()
                self._modules[number] = program._replace(load_address=None)
                return

    def _fits(self, module: Module, number: int, own: list[_Sighting], fewest: int) -> bool:
        loaded = self._as_stated(module, own)
        if loaded.index is None:
            return False
        if all(seen.is_absolute for seen in own):
            return bool(self._best_places(loaded, number, own))
        return is_same_build([seen.verdict_in(loaded) for seen in own], fewest)

    def _as_stated(self, module: Module, own: list[_Sighting]) -> LoadedModule:
        """A frame with both a file address and a run-time address tells where its module lay."""
        loaded = self._loaded(module)
        for seen in own:
            if seen.frame.file_address is not None and seen.frame.address:
                return loaded.moved_to(loaded.start_if(seen.address_in(loaded), seen.address))
        return loaded

    def _place_as_stated(self, number: int) -> None:
        """Without an id, a file must at least fit the frames that are said to be in it."""
        own = self._said_to_be_in[number]
        loaded = self._as_stated(self._modules[number], own)
        if loaded.module.load_address is not None:
            self._place(number, loaded)
        if loaded.module.build_id:
            self._vouched.add(number)
        elif number in self._placed:
            self._check(number, loaded, own + self._free_in(loaded))
        else:
            self._check(number, loaded, [seen for seen in own if not seen.is_absolute])

    def _free_in(self, module: LoadedModule) -> list[_Sighting]:
        return [s for s in self._said_to_be_in[None] if s.is_free and module.holds(s.address)]

    def _place(self, number: int, loaded: LoadedModule) -> None:
        self._placed[number], self._modules[number] = loaded, loaded.module

    def _check(self, number: int, loaded: LoadedModule, sightings: list[_Sighting]) -> None:
        if loaded.index is None or is_same_build([s.verdict_in(loaded) for s in sightings], 0):
            return
        self._notices.append(
            f"{loaded.name}: {loaded.index.binary.main.path} was not used: the stack does not fit "
            "its code; give the very build that ran with -d"
        )
        self._modules[number] = loaded.module._replace(is_ruled_out=True)

    def _loose(self, *only: int | None) -> list[_Sighting]:
        """The frames that may belong to a module that is not placed yet.

        With `only`, just those that name one of these modules, where None stands for no single one.
        """
        if self._has_places:
            return []
        seen = [s for each in only for s in self._said_to_be_in[each]] if only else self._seen
        return [s for s in seen if s.is_absolute and self._holder(s.frame) is None]

    def _holder(self, frame: ReportedFrame) -> int | None:
        if len(frame.within) > 1:
            return None
        for number in frame.within or self._placed:
            if number in self._placed and self._placed[number].holds(frame.address or 0):
                return number
        return None

    def _infer_places(self, numbers: range) -> None:
        loose = self._loose()
        found: dict[int, LoadedModule] = {}
        taken = {each.index for each in self._placed.values()}
        for number in numbers if loose else ():
            loaded = self._loaded(self._modules[number])
            if number not in self._placed and loaded.index and loaded.index not in taken:
                places = self._best_places(loaded, number, loose)
                if len(places) == 1:
                    found[number] = places[0]
                    taken.add(loaded.index)
                elif places:
                    self._rival_places[number] = places
        held = {
            number: {seen.address for seen in loose if seen.is_free and place.holds(seen.address)}
            for number, place in found.items()
        }
        for number, own in held.items():
            # Two builds, or two chance matches, may claim one frame. The one that fits more wins.
            if not any(own & s and len(s) >= len(own) for n, s in held.items() if n != number):
                self._place(number, found[number])
                self._vouched.discard(number)

    def _best_places(
        self, module: LoadedModule, number: int, loose: list[_Sighting]
    ) -> list[LoadedModule]:
        """The module at each of the places where it fits the most frames."""
        assert module.index is not None
        comparison = Comparison.with_module(module.index)
        own = [seen for seen in loose if seen.module == number]
        free = [seen for seen in loose if not seen.frame.within and seen.is_free]
        voters = list({(s.address, s.claim): None for s in reversed(own + free) if s.claim.word})
        if own or not module.index.binary.main.position_dependent:
            leaders = _clear_leaders(module, comparison, voters)
            if fitting := _fitting(module, leaders, own, free):
                return fitting
        votes = Counter(
            module.start_if(candidate, address)
            for address, claim in voters
            for candidate in comparison.candidates(address, claim)
        )
        if not votes and own and own[0].claim.callers in (Callers.SAMPLED, None):
            # Newer versions of perf print positions in the file.
            address = None if own[0].claim.word else module.at_position(own[0].address)
            if address is not None:
                votes[module.start_if(address, own[0].address)] = 1
        if not votes and own and not any(seen.claim.word for seen in own):
            callers = {s.address for s in own if s.claim.callers and not s.claim.may_be_pc}
            if own[-1].claim.callers not in (Callers.SAMPLED, None):
                votes.update(starts_where_calls_fit(module, sorted(callers)))
        if module.index.binary.main.position_dependent and not own:
            votes = Counter({start: n for start, n in votes.items() if start == module.start})
        return _fitting(module, votes, own, free)

    def _settle_unplaced(self, number: int, is_listed: bool) -> None:
        if not is_listed:  # What was merely tried must take no part in the binding of symbols.
            self._modules[number] = Module("").by_name_only()
            return
        loaded = self._loaded(self._modules[number])
        if loaded.is_placed:  # It is linked at a fixed address, and would take the frames there.
            self._check(number, loaded, self._free_in(loaded))

    def _may_be_placed(self, seen: _Sighting) -> bool:
        """Whether the right binary would help. One that was not found has a notice of its own."""
        if seen.module in self._rival_places:  # It fits, only at several places.
            return False
        own = [] if seen.module is None else self._said_to_be_in[seen.module]
        if own and not any(each.claim.word for each in own):
            return False  # A few nameless frames fit any build as badly.
        # Of a profile's many samples, some are in a stub, or in a function that perf misnames.
        is_sample = self._report.stacks[0].callers is Callers.SAMPLED
        if is_sample and len({each.address for each in own}) < _FEWEST_SAMPLED:
            return False
        if seen.frame.within:
            return len(seen.frame.within) == 1 and self._is_found(seen.frame.within[0])
        unplaced = (n for n in range(len(self._report.modules)) if n not in self._placed)
        is_bare = not seen.frame.sources
        return bool(seen.claim.word) or (is_bare and any(map(self._is_found, unplaced)))

    def _tied(self, frame: ReportedFrame, claim: Claim | None) -> ReportedFrame:
        """The frame with its address counted from its module's start, if that is known."""
        if frame.address is None and frame.file_address is None:
            return frame
        if frame.doubt is GapReason.REPLACED:
            return self._as_replaced(frame)
        if frame.file_address is not None:
            number: int | None = frame.within[0]
        elif frame.relative_to is not None:
            number = frame.relative_to
        elif len(frame.within) > 1 and claim is not None:
            number = self._named_holder(_Sighting(frame, claim))
        else:
            number = self._holder(frame)
        if number is None:
            return self._untied(frame)
        loaded = self._placed.get(number)
        if loaded is None or self._modules[number].is_ruled_out:
            loaded = self._loaded(self._modules[number])
        is_checked = loaded.index is not None and number not in self._vouched
        seen = _Sighting(frame, claim) if claim and is_checked else None
        if seen is not None and seen.verdict_in(loaded).contradicts_source:
            stand_in = self._stand_in(loaded.module)
            address = frame.address or frame.file_address
            return frame._replace(address=address, relative_to=stand_in, doubt=_CONTRADICTED)
        if frame.relative_to is not None:
            return frame
        if frame.file_address is None:
            in_file = loaded.to_file(RuntimeAddress(frame.address or 0))
        else:
            in_file = FileAddress(frame.file_address)
        fields: tuple[object, ...] = frame
        place: tuple[object, ...] = (loaded.offset_of(in_file), number)
        tied: ReportedFrame = make_record(ReportedFrame, place + fields[2:])
        return tied

    def _named_holder(self, seen: _Sighting) -> int | None:
        """Which of several modules, whose addresses may overlap, has such a function there."""
        holders = [
            number
            for number in seen.frame.within
            if (module := self._placed.get(number)) and module.index
            if seen.address_in(module)
            in Comparison.with_module(module.index).candidates(seen.address, seen.claim)
        ]
        return holders[0] if len(holders) == 1 else None

    def _untied(self, frame: ReportedFrame) -> ReportedFrame:
        """A frame at an unknown place, whose address must not be taken for another module's."""
        if not frame.within:
            return frame
        if len(frame.within) > 1:
            return frame._replace(relative_to=self._stand_in(Module("")), doubt=_UNPLACED)
        (number,) = frame.within
        frame = frame._replace(relative_to=self._stand_in(self._modules[number]))
        if not self._is_found(number):
            return frame
        address = RuntimeAddress(frame.address or 0)
        functions = {
            place.index.functions.at(place.to_file(address))
            for place in self._rival_places.get(number, ())
            if place.index
        }
        function = functions.pop() if len(functions) == 1 else None
        if function is None:
            return frame._replace(doubt=_UNPLACED)
        return frame._replace(function_entry=(number, function.entry))

    def _stand_in(self, module: Module) -> int:
        return self._number_of(module.by_name_only())

    def _number_of(self, module: Module) -> int:
        if module not in self._modules:
            self._modules.append(module)
        return self._modules.index(module)

    def _by_name(self, frame: ReportedFrame) -> ReportedFrame:
        """GDB leaves out a pc at the start of a line. The solver needs only the function."""
        found = self._only_function(frame)
        if found is None:
            return frame
        function, loaded = found
        return frame._replace(
            address=loaded.offset_of(FileAddress(function.entry)),
            relative_to=self._number_of(loaded.module),
            is_placed_by_name=True,
        )

    def _as_replaced(self, frame: ReportedFrame) -> ReportedFrame:
        """A tool's own `free` stands for the C library's, at whose entry the tool took over."""
        named = self._modules[frame.within[0]] if frame.within else Module("")
        frame = frame._replace(relative_to=self._stand_in(named))
        found = self._only_function(frame)
        if found is None or any(symbol.is_resolver for symbol in found[0].symbols):
            return frame
        function, loaded = found
        entry = (self._number_of(loaded.module), function.entry)
        return frame._replace(function_entry=entry, doubt=None)

    def _only_function(self, frame: ReportedFrame) -> tuple[Function, LoadedModule] | None:
        """The one with the frame's name, in the placed modules and the libraries that they need."""
        name = frame.sources[-1].function if frame.sources else None
        if name is None:
            return None
        placed = [self._modules[number] for number in self._placed]
        found = {
            function: loaded
            for loaded in map(self._loaded, [*self._catalogue.libraries_of(placed), *placed])
            if loaded.index
            for function in functions_named(loaded.index, name)
        }
        return found.popitem() if len(found) == 1 else None
