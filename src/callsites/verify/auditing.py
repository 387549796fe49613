"""One binary in, one audit out. Units are checked one by one, so they can be shared among cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from callsites.debugfiles.finder import FileFinder, has_dwarf
from callsites.dwarf.debug_info import DebugInfo
from callsites.index.inputs import is_folder, lacks_dwarf, open_paths, require_dwarf
from callsites.index.module import ModuleIndex
from callsites.index.notices import why_no_code
from callsites.model.errors import DamagedDataError, InputError
from callsites.model.findings import Audit, Finding, Tally, WithoutDwarf
from callsites.tasks.units import Share, map_units
from callsites.verify.catalogue import PLUG_IN_GROUPS, chosen_rules, rules_named
from callsites.verify.code import MachineCode
from callsites.verify.counting import count, tail_callees
from callsites.verify.details import with_details
from callsites.verify.locating import locate, name_routine
from callsites.verify.producers import producer_name, why_no_sites
from callsites.verify.routines import routines_of
from callsites.verify.rule import Rule

_SMALL_FILE_BYTES = 16 << 20


class Plan(NamedTuple):
    rules: Sequence[Rule]
    min_coverage: float | None = None
    lists_tail_calls: bool = False
    jobs: int = 1
    gives_details: bool = False
    places_known: bool = True
    """False if the cases of known faults will only be counted."""


def plan_for(select: Iterable[str], ignore: Iterable[str], min_coverage: float | None) -> Plan:
    rules = [rule for rule in chosen_rules(select, ignore) if rule.name != "low-coverage"]
    return Plan(rules + (rules_named("low-coverage") if min_coverage else []), min_coverage)


class _UnitResult(NamedTuple):
    findings: list[Finding]
    part: int
    """Above 0, this result continues the one before, for the same unit."""
    producer: str
    """As the unit has it."""
    dwarf_version: int
    tally: Tally
    undecoded: int
    tail_callees: list[tuple[tuple[str, str], list[str]]]
    damage: list[str]


Outcome = Audit | InputError | WithoutDwarf


def audit_paths(
    paths: Iterable[str], finder: FileFinder, plan: Plan
) -> Iterator[Audit | InputError]:
    """An error stands in for each binary that cannot be checked."""
    for path in paths:
        outcomes = audit_path(path, finder, plan)
        yield from (each for each in outcomes if not isinstance(each, WithoutDwarf))


def audit_path(
    path: str,
    finder: FileFinder,
    plan: Plan,
    progress: Callable[[str, int, int], None] | None = None,
    within: str | None = None,
    hand_over: Callable[[str], None] | None = None,
) -> Iterator[Outcome]:
    """A binary, or those in a folder. `within` is the folder in which a single binary was found.

    `hand_over` takes the paths of the binaries that are better audited side by side.
    """
    passes_over, has_result = bool(within) or is_folder(path), False
    for name, index in open_paths([path], finder, within):
        if hand_over and not isinstance(index, InputError) and _is_small_and_whole(name, index):
            has_result = True
            hand_over(name)
        elif passes_over and not isinstance(index, InputError) and lacks_dwarf(index):
            yield WithoutDwarf(name)
        else:
            has_result = True
            yield _outcome(name, index, plan, progress)
    if not has_result and not within:
        remedy = "build with -g, or add the debug files' folder with -d"
        yield InputError(path, "none of its binaries has DWARF", remedy)


def _is_small_and_whole(path: str, index: ModuleIndex) -> bool:
    """Whether it is too small to share out by units, and can be opened again by its path alone."""
    files = index.binary.files
    main = files.main
    is_whole = files.code is main and files.debug is main and files.supplement is None
    is_alone = main.format == "elf" and main.member is None and os.path.isfile(path)
    return is_whole and is_alone and has_dwarf(main) and os.path.getsize(path) < _SMALL_FILE_BYTES


def _outcome(
    path: str,
    index: ModuleIndex | InputError,
    plan: Plan,
    progress: Callable[[str, int, int], None] | None,
) -> Audit | InputError:
    if isinstance(index, InputError):
        return index
    try:
        if plug_in := index.binary.main.plug_in:
            return _audit_by(plug_in, path, index, plan)
        require_dwarf(path, index)
        if plan.min_coverage and index.binary.isa is None:
            cause = "its coverage cannot be measured without its code"
            raise InputError(path, cause, "add the binary's folder with -d")
        return _audit(path, index, plan, progress and partial(progress, path))
    except InputError as error:
        return error


def _audit(
    name: str, index: ModuleIndex, plan: Plan, progress: Callable[[int, int], None] | None = None
) -> Audit:
    binary, dwarf = index.binary, index.binary.dwarf
    assert dwarf is not None
    code = MachineCode(index)
    rules = [rule for rule in plan.rules if code.is_present or not rule.needs_code]
    rules = [rule for rule in rules if rule.group not in PLUG_IN_GROUPS]
    plan = plan._replace(rules=rules)
    results = map_units(index, partial(_audit_unit, dwarf, code, plan), plan.jobs, progress)

    tallies: dict[str, list[Tally]] = {}
    callees: dict[tuple[str, str], list[str]] = {}
    for result in results:
        if result.tally != Tally():
            tallies.setdefault(producer_name(result.producer), []).append(result.tally)
        for function, names in result.tail_callees:
            callees[function] = sorted({*callees.get(function, ()), *names})
    found = Audit(
        input=name,
        arch=binary.main.slice_name,
        findings=_in_order(results),
        by_producer={producer: Tally.total(each) for producer, each in sorted(tallies.items())},
        rules=[rule.name for rule in rules],
        skipped=[*_why_empty(results), *_skipped(index, sum(r.undecoded for r in results))],
        debug_info_bytes=sum(
            unit.end - unit.offset for unit in {*dwarf.file.units(), *dwarf.all_units()}
        ),
        tail_callees=callees,
    )
    damage = sorted({*binary.damage, *(item for result in results for item in result.damage)})
    if "damaged-dwarf" in found.rules:
        found.findings.extend(Finding("damaged-dwarf", "error", item) for item in damage)
    else:
        found.skipped.extend(f"what could not be read: {item}" for item in damage)
    return _with_coverage(found, plan)


def _in_order(results: list[_UnitResult]) -> list[Finding]:
    """By unit, and in a unit by entry, however it was shared out."""
    by_unit: list[list[Finding]] = []
    for result in results:
        if result.part == 0:
            by_unit.append([])
        by_unit[-1] += result.findings
    return [f for findings in by_unit for f in sorted(findings, key=lambda f: f.die_offset or 0)]


def _audit_by(plug_in: str, name: str, index: ModuleIndex, plan: Plan) -> Audit:
    """A plug-in has a file of its name in this package, and a group of rules."""
    audit_module = import_module(f"callsites.verify.{plug_in}").audit_module
    rules = [r.name for r in plan.rules if r.group == plug_in or r.name == "low-coverage"]
    try:
        return _with_coverage(audit_module(name, index, rules), plan)
    except DamagedDataError as error:
        raise InputError(name, str(error), "copy or build the file again") from error


def _with_coverage(audit: Audit, plan: Plan) -> Audit:
    coverage, least = audit.tally.coverage, plan.min_coverage or 0
    if "low-coverage" in audit.rules and coverage is not None and coverage < least:
        message = f"{coverage:.2f}% of the calls have an entry, and {least:g}% must"
        audit.findings.append(Finding("low-coverage", "error", message))
    return audit


def _audit_unit(dwarf: DebugInfo, code: MachineCode, plan: Plan, share: Share) -> _UnitResult:
    unit, findings = share.unit, list[Finding]()
    functions, routines = dwarf.functions_of(unit), []
    try:
        routines = routines_of(functions, dwarf, code, share.part, share.parts) if functions else []
        for rule in plan.rules:
            for routine, violation in rule.apply(routines):
                findings.append(locate(violation, rule, routine, dwarf, plan.places_known))
                if plan.gives_details:
                    findings[-1] = with_details(findings[-1], violation, routine)
    except DamagedDataError as error:
        dwarf.file.note_damaged_unit(unit.offset, error)
    callees = []
    for routine in routines if plan.lists_tail_calls else ():
        if routine.ranges:
            function, file = name_routine(routine, dwarf)
            callees.append(((function or "?", file or ""), tail_callees(routine)))
    dwarf.forget(unit)
    return _UnitResult(
        findings,
        share.part,
        functions.producer if functions else "",
        unit.encoding.version,
        count(routines),
        sum(
            any(scan.undecoded is not None for scan in r.account.scans)
            for r in routines
            if r.account
        ),
        callees,
        code.index.binary.damage,
    )


def _why_empty(results: list[_UnitResult]) -> list[str]:
    """A binary without call sites breaks no rule, which must not pass for a clean result."""
    if any(result.tally.call_sites for result in results):
        return []
    causes: dict[str, None] = {}
    for result in sorted(results, key=lambda result: -result.tally.functions):
        if result.tally.functions:
            claims_all = result.tally.flagged_complete > 0
            cause = why_no_sites(result.producer, result.dwarf_version, claims_all)
            causes[f"{producer_name(result.producer)} {cause}"] = None
    if not causes:
        names = sorted({producer_name(result.producer) for result in results}) or ["its producer"]
        causes[f"{names[0]} described no function that has code"] = None
    return [f"every call, since there are no call-site entries: {'; '.join(list(causes)[:3])}"]


def _skipped(index: ModuleIndex, undecoded: int) -> list[str]:
    binary, skipped = index.binary, []
    if why := why_no_code(binary):
        skipped.append(f"the checks against the code: {why}")
    if undecoded:
        functions = f"{undecoded:,} function{'s' * (undecoded > 1)}"
        skipped.append(f"the rest of {functions}, from bytes that did not decode")
    return [*skipped, *binary.files.notices]
