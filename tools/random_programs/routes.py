"""Picks a way through a program, and works out what the source says must happen on it."""

from typing import NamedTuple

from random_programs.generating import THROUGH_LIBC
from random_programs.program import CALLBACK, Crash, Function

_WANDERING_DEPTH = 12
"""From here on a route heads straight for a crash."""


class Activation(NamedTuple):
    """A call, in the source's terms, that had not returned at the crash."""

    name: str
    file: str
    lines: dict[str, int | None]
    """The line that it had reached, under its own name, and the same place in each twin."""
    arguments: dict[str, int | str]
    """At entry. A string is the symbol whose address was passed."""
    inlining: str
    """`always`, `never` or `maybe`."""


class Route(NamedTuple):
    choices: list[int]
    """The program's argument."""
    activations: list[Activation]
    """Outermost first."""
    notes: list[int]
    """What the program will log."""
    crash: str


def pick_route(random, program, lines):
    """`lines` is the table that `write_program` gave."""
    choices, activations, notes = [], [], []
    function, values, ways_taken = program.functions[0], {}, set()

    def choose(options):
        """One of the indexes given, of which the first leads towards a crash."""
        return random.choice(options) if len(activations) < _WANDERING_DEPTH else options[0]

    while True:
        # Each of libc's callbacks can be entered only once at a time.
        spent = ways_taken.intersection(THROUGH_LIBC)
        index = choose([n for n, site in enumerate(function.sites) if site.way not in spent])
        site = function.sites[index]
        ways_taken.add(site.way)
        if len(function.sites) > 1:
            choices.append(index)
        activations.append(_activation(program, function, index, values, lines))
        if function.log:
            notes += [function.mark, *(values[n] % 2**64 for n in function.signature.numbers)]
        if function.logs_lines:
            notes.append(lines[function, index])
        if isinstance(site, Crash):
            return Route(choices, activations, notes, site.way)

        pick = choose(range(len(site.targets) or 1))
        if len(site.targets) > 1:
            choices.append(pick)
        in_try = [site.in_try] if site.in_try and pick else []
        for name, value in function.assignments + in_try:
            values[name] = _evaluate(value, values, program)
        if site.way == "callback":
            function = next(values[n] for n, t in _parameters(function) if t == CALLBACK)
        else:
            function = site.targets[pick]
        passed = [_evaluate(value, values, program) for value in site.arguments]
        values = dict(zip(function.signature.parameters, passed, strict=False))


def _parameters(function):
    return function.signature.parameters.items()


def _evaluate(value, values, program):
    source = value.source
    if isinstance(source, str):
        source = values[source]
    elif isinstance(source, int):
        source = program.inputs[source]
    if not value.type.bits:
        return source
    return value.type.convert((source or 0) * value.factor + value.offset)


def _activation(program, function, index, values, lines):
    arguments = {
        name: value.name if isinstance(value, Function) else value
        for name, value in values.items()
        if value is not None
    }
    if function.is_method:
        arguments["this"] = function.object
    # A smashed stack is noticed on the way out, which compilers give various lines.
    has_line = function.sites[index].way != "smash"
    twins = [each for each in program.functions if each.mark == function.mark]
    inlining = "never" if "noinline" in function.attributes else "maybe"
    return Activation(
        function.name,
        program.file_of(function.unit),
        {twin.name: lines[twin, index] if has_line else None for twin in twins},
        arguments,
        "always" if function.is_helper else inlining,
    )
