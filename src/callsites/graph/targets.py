"""The functions to which an indirect call site can lead, within its own module, and how surely."""

from typing import NamedTuple

from callsites.dataflow.terms import AtEntry, Loaded, split_sum
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.index.destinations import Destinations, Tagged, Unknown
from callsites.index.functions import Function
from callsites.index.indirect import entries_of
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Body
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.model.frames import Evidence
from callsites.objects.base import Import, Pointer
from callsites.tailcall.candidates import Candidate, fitting

_LINE_BYTES = 48


class Targets(NamedTuple):
    functions: list[Function | str]
    """Those of the same module, and the symbols of others."""
    evidence: Evidence


def targets_of(body: Body, branch: Branch) -> Targets | None:
    """None if nothing is known, or more functions fit than are worth listing."""
    transfer, index = body.transfer(branch), body.module
    if transfer.owner is None:
        return None
    if not _taken(index) and _reads_object(body, branch):
        return None
    transfer = body.refined(transfer)
    if transfer.owner is None and not any(isinstance(d, Tagged) for d in transfer.destinations):
        return Targets(_named(transfer.destinations), "proven")
    fit = fitting(_taken(index), body, branch, frozenset(), counts_givers=False)
    found = [*(transfer.likely or ()), *entries_of(index, body.origin_of_target(branch))]
    found += [each for candidate in fit for each in index.resolver.of_address(candidate.entry)]
    functions = _named(tuple(found))
    return Targets(functions, "likely") if 0 < len(functions) <= limits.LISTED_TARGETS else None


def choices_of(index: ModuleIndex, resolver: int) -> Targets | None:
    """The functions among which an IFUNC's resolver chooses, if all are known."""
    found = index.resolver.of_pointer(Pointer(resolver, is_resolver=True))
    is_open = any(isinstance(each, Unknown) for each in found)
    return None if is_open else Targets(_named(found), "proven")


def _reads_object(body: Body, branch: Branch) -> bool:
    """Whether the last few instructions show that the target is read through an unknown pointer.

    No constant or table can then tell it, so the whole function need not be traced.
    """
    binary, isa = body.function.binary, body.function.binary.isa
    line = _line_to(body, branch)
    if isa is None or not isa.HAS_EFFECTS or branch.slot is not None or line is None:
        return False
    trace = Trace(isa, Surroundings(), False)
    trace.follow(isa.disassemble(binary.read(line, branch.end - line), line))
    target = trace.targets.get(branch.address)
    if not isinstance(target, Loaded):
        return line == body.function.entry and isinstance(target, AtEntry)
    pointer = split_sum(target.address)[0]
    frame = (AtEntry(isa.ABI.stack_pointer), AtEntry(isa.ABI.frame_pointer))
    if isinstance(pointer, Loaded):  # A slot of the frame may hold a constant.
        return split_sum(pointer.address)[0] not in frame
    is_argument = isinstance(pointer, AtEntry) and pointer not in frame
    return is_argument and line == body.function.entry


def _line_to(body: Body, branch: Branch) -> int | None:
    """The start of a short stretch of code that runs on into the branch."""
    for (start, end), scan in zip(body.function.ranges, body.scans, strict=True):
        if start <= branch.address < end:
            offset = branch.address - start
            first = scan.start_before(max(0, offset - _LINE_BYTES))
            return start + max([first, *(int(at) for at in scan.resumptions if at <= offset)])
    return None


def _named(destinations: Destinations) -> list[Function | str]:
    known = (each for each in destinations if isinstance(each, Function | Import))
    return list(dict.fromkeys(each.name if isinstance(each, Import) else each for each in known))


def _taken(index: ModuleIndex) -> list[Candidate]:
    """Every function whose address the module uses. Empty for a large one, where too many fit."""
    if _taken not in index.memos:
        references, starts = index.binary.references, index.binary.layout.starts
        is_small = references is not None and len(starts) <= limits.MATCHED_FUNCTIONS
        candidates = []
        for start in starts if is_small else ():
            names = index.binary.export_names.get(start, ())
            uses = [use for key in (start, *names) for use in index.pointers.of(key).uses]
            if uses:
                candidates.append(Candidate(index, start, [(index, use) for use in uses]))
        index.memos[_taken] = candidates
    taken: list[Candidate] = index.memos[_taken]
    return taken
