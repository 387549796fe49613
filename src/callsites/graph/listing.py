"""The call sites of one binary, for `dump`."""

from collections.abc import Sequence
from typing import Final, final

from callsites.graph.naming import matching, name_of, no_such_function
from callsites.graph.sites import describe, functions_of, guesses_of, sites_of
from callsites.graph.targets import targets_of
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name
from callsites.index.notices import limitations
from callsites.model.calls import Call, Listing
from callsites.model.records import make_record
from callsites.tasks.units import map_batches

_BATCH_FUNCTIONS: Final = 400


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
    jobs: int = 1,
) -> Listing:
    names = {function: name_of(function) for function in functions_of(index)}
    chosen = set(names) if not patterns else set()
    for pattern in patterns:
        found = matching(pattern, names)
        if not found and index.binary.main.member is None:
            raise no_such_function(path, pattern, names.values())
        chosen.update(found)

    listed = [function for function in names if function in chosen]
    lister, guesses = _Lister(path, index, names, instructions, parameters), guesses_of(index)
    batches = [listed[at : at + _BATCH_FUNCTIONS] for at in range(0, len(listed), _BATCH_FUNCTIONS)]
    calls: list[Call] = []
    notices: list[str] = []
    unread = guesses.unread_bytes
    for rows, more_unread, amiss in map_batches(index, lister.of, batches, jobs):
        calls += [make_record(Call, row) for row in rows]
        notices += amiss
        unread += more_unread
    guesses.unread_bytes = unread  # Other processes have counted some of them.
    notices = list(dict.fromkeys([*notices_of(path, index), *notices]))
    return Listing(path, index.binary.main.slice_name, calls, notices)


@final
class _Lister:
    def __init__(
        self,
        path: str,
        index: ModuleIndex,
        names: dict[Function, str],
        instructions: bool,
        parameters: bool,
    ) -> None:
        self._path = path
        self._index = index
        self._names = names
        self._instructions = instructions
        self._parameters = parameters

    def of(self, functions: list[Function]) -> tuple[list[tuple[object, ...]], int, list[str]]:
        """Their calls, how many of their bytes did not decode, and what else was found amiss.

        The calls are plain tuples, which are far quicker to send between processes.
        """
        index, guesses = self._index, guesses_of(self._index)
        unread, name = guesses.unread_bytes, self._name
        rows: list[tuple[object, ...]] = []
        for function in functions:
            own, body = self._names[function], index.new_body(function)
            for site in sites_of(body):
                if site.awaits_targets and site.branch is not None:
                    site.targets = targets_of(body, site.branch)
                callee = self._name(site.callee) if site.callee else None
                call: tuple[object, ...] = describe(
                    index, site, own, callee, name, self._instructions, self._parameters
                )
                rows.append(call[:])
        return rows, guesses.unread_bytes - unread, limitations(self._path, index.binary)

    def _name(self, callee: Function | str) -> str:
        if isinstance(callee, Function):
            return function_name(self._names.get(callee) or name_of(callee))
        return function_name(callee)
