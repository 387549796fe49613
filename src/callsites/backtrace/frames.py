"""From a placed frame or an erased function to the frames that are shown."""

from collections.abc import Sequence
from typing import Final

from callsites.backtrace.gap.bridge import Bridge, Erased
from callsites.backtrace.places import Place
from callsites.index.functions import Function
from callsites.index.names import function_name, is_mangled, is_readable
from callsites.index.symbolize import role_of_function
from callsites.model.addresses import RuntimeAddress
from callsites.model.frames import Frame, Gap
from callsites.model.records import make_record
from callsites.model.report import Source
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.program import Program

_UNKNOWN: Final = (Source(),)


def frames_at(
    place: Place, above: Bridge, space: AddressSpace, program: Program, explain: bool
) -> list[Frame | Gap]:
    """A physical frame with its inlined calls, then all that stands between it and its caller."""
    frames: list[Frame | Gap] = []
    frames += _physical_frames(place, above, explain)
    for item in above.items:
        if isinstance(item, Gap):
            frames.append(item)
        else:
            frames += _erased_frames(item, space, program)
    return frames


def _physical_frames(place: Place, above: Bridge, explain: bool) -> list[Frame]:
    """The calls inlined at the place, innermost first, then its function."""
    code, reported = place.code, place.frame.sources
    if code is not None and place.is_caller and place.frame.symbol_offset == 0:
        reported = ()  # After a call that ends its function, glibc names the next one.
    sources: Sequence[Source] = reported or _UNKNOWN
    twins: tuple[str, ...] = ()
    is_own = False
    if place.frame.is_placed_by_name:
        return _frames("physical", sources, place.module, None, None, None)
    if code is not None and code.function is not None:
        entered_as = above.callee.name
        found = code.sources() if entered_as is None else [entered_as]
        if not reported or entered_as is not None or _knows_more(code.function, found, reported):
            sources, is_own = found, entered_as is None
            if reported and not is_readable(found[-1].function) and reported[-1].function:
                sources, is_own = _with_better_name(found, reported[-1]), False
        if not above.callee.is_settled and code.twins():
            twins = _other_names(code.twins(), sources[-1])
    if sources is reported:
        sources = [_demangled(source) for source in reported]
    frames = _physical(place, sources, is_own)
    if twins or explain:
        explanation = above.explanation if explain else ()
        return [*frames[:-1], frames[-1]._replace(folded_with=twins, explanation=explanation)]
    return frames


def _knows_more(function: Function, found: list[Source], reported: tuple[Source, ...]) -> bool:
    """The report's own names may come from debug files that we lack."""
    is_named_better = bool(found[0].function) and not reported[0].function
    return function.is_described or bool(found[0].line) or is_named_better


def _with_better_name(found: list[Source], reported: Source) -> list[Source]:
    name = _demangled(reported).function
    if found[-1].function is not None and not is_readable(name):
        return found
    return [*found[:-1], found[-1]._replace(function=name)]


def _demangled(source: Source) -> Source:
    """Many of the tools that write reports know only C++, and glibc knows no language."""
    if source.function is None or not is_mangled(source.function):
        return source
    return source._replace(function=function_name(source.function), symbol=source.function)


def _physical(place: Place, sources: Sequence[Source], is_own: bool) -> list[Frame]:
    """If the sources are the code's own, its frames can serve again."""
    code, module = place.code, place.module
    role = None if code is None else code.role
    if not is_own or code is None or module is None or not module.size:
        return _frames("physical", sources, module, place.address, None, role)
    last = code.last_shown
    if not last or last[0].address != place.address or last[0].module != module.name:
        code.last_shown = _frames("physical", sources, module, place.address, None, role)
    return code.last_shown


def _erased_frames(erased: Erased, space: AddressSpace, program: Program) -> list[Frame]:
    index = program.module_of(erased.function)
    module = space.holding_binary(index.binary)
    # A library that the report does not list, or does not place, has no load address.
    holder = LoadedModule.unlisted(index) if module is None else module
    address, role = holder.to_runtime(erased.address), role_of_function(erased.function)
    frames = _frames("tail_call", erased.sources, holder, address, erased.evidence, role)
    if module is None:
        frames = [frame._replace(module=program.name_of(index)) for frame in frames]
    if not erased.identified.is_settled and (twins := index.twins.of(erased.function)):
        frames[-1] = frames[-1]._replace(folded_with=_other_names(twins, erased.sources[-1]))
    return frames


def _other_names(symbols: list[str], shown: Source) -> tuple[str, ...]:
    return tuple({name: None for name in map(function_name, symbols) if name != shown.function})


def _frames(
    kind: str,
    sources: Sequence[Source],
    module: LoadedModule | None,
    address: int | None,
    evidence: str | None,
    role: str | None,
) -> list[Frame]:
    name = None if module is None else module.name or None
    offset = None
    if module is not None and module.size != 0 and address is not None:
        offset = module.offset_of(module.to_file(RuntimeAddress(address)))
    frames: list[Frame] = []
    for number in range(len(sources)):
        at = sources[number]
        is_outermost = number + 1 == len(sources)
        own_kind, own_role = (kind, role) if is_outermost else ("inlined", at.role)
        # fmt: off
        fields = (
            own_kind, address, at.function, at.file, at.line, at.column, at.symbol, name, offset,
            evidence, (), (), None, None, None, None, own_role, None,
        )
        # fmt: on
        frames.append(make_record(Frame, fields))
    return frames
