"""The call sites of one binary, for `dump`."""

from collections.abc import Sequence

from callsites.graph.naming import matching, name_of, no_such_function
from callsites.graph.sites import describe, functions_of, guesses_of, sites_of
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name
from callsites.index.notices import limitations
from callsites.model.calls import Listing


def notices_of(path: str, index: ModuleIndex) -> list[str]:
    binary = index.binary
    notices = [*binary.files.notices, *limitations(path, binary), *binary.main.notices()]
    if binary.dwarf is None and binary.main.plug_in is None:
        notices.append(f"{path}: it has no DWARF, so its calls come from the code alone")
    guesses = guesses_of(index)
    if guesses.functions:
        notices.append(
            f"{path}: the bounds of {len(guesses.functions):,} of its functions are guessed from "
            "the code, so a caller or a tail call may be wrong there"
        )
    if unread := guesses.unread_bytes:
        notices.append(
            f"{path}: {unread:,} bytes among its code did not decode, or look like data; "
            "any calls there are not listed"
        )
    return notices


def list_calls(
    path: str,
    index: ModuleIndex,
    patterns: Sequence[str] = (),
    instructions: bool = False,
    parameters: bool = False,
) -> Listing:
    names = {function: name_of(function) for function in functions_of(index)}
    chosen = set(names) if not patterns else set()
    for pattern in patterns:
        found = matching(pattern, names)
        if not found and index.binary.main.member is None:
            raise no_such_function(path, pattern, names.values())
        chosen.update(found)

    def name(callee: Function | str) -> str:
        return function_name(
            names.get(callee) or name_of(callee) if isinstance(callee, Function) else callee
        )

    calls = [
        describe(
            index,
            site,
            own,
            name(site.callee) if site.callee else None,
            name,
            instructions,
            parameters,
        )
        for function, own in names.items()
        if function in chosen
        for site in sites_of(index, function)
    ]
    return Listing(path, index.binary.main.arch, calls, notices_of(path, index))
