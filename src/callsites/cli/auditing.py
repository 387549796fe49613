"""What `verify`, `stats` and `diff` share: the audits of the paths given, one by one."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from callsites.cli import common
from callsites.cli.progress import Progress
from callsites.index.inputs import is_folder, lacks_dwarf, open_paths
from callsites.model.errors import InputError, as_input_error
from callsites.model.findings import Finding
from callsites.render.audit_text import Style
from callsites.tasks.batches import Batch
from callsites.verify.auditing import Outcome, Plan, audit_path
from callsites.verify.catalogue import chosen_rules

_SEARCH_OPTIONS = ("debug_path", "sysroot", "arch", "cache", "confine")


class _AuditTask(NamedTuple):
    path: str
    within: str | None = None
    """The folder in which it was found."""


class _Auditor:
    """Auditing one path, as a task for another process."""

    def __init__(self, search: argparse.Namespace, rules: list[str], plan: Plan) -> None:
        self._search = search
        self._rules = rules
        self._plan = plan
        self.jobs = plan.jobs
        self._shows_progress = True
        self._finder = common.finder_for(search)

    def __reduce__(self) -> tuple[object, ...]:
        """Rules travel to a cluster by their names, and its workers find files for themselves."""
        return _Auditor, (self._search, self._rules, self._plan)

    def on_one_core(self) -> "_Auditor":
        """One of several that run at once, and so shows no progress."""
        auditor = _Auditor(self._search, self._rules, self._plan._replace(jobs=1))
        auditor._shows_progress = False
        return auditor

    def audits(
        self, task: _AuditTask, hand_over: Callable[[str], None] | None = None
    ) -> Iterator[Outcome]:
        plan, progress = self._plan._replace(rules=chosen_rules(self._rules, [])), Progress("B")
        show = progress.show if self._shows_progress else None
        try:
            for result in audit_path(task.path, self._finder, plan, show, task.within, hand_over):
                progress.clear()
                yield result
        finally:
            progress.clear()

    def do(self, task: _AuditTask) -> list[Outcome]:
        try:
            return list(self.audits(task))
        except Exception as error:
            return [as_input_error(task.path, error)]

    def divide(self, task: _AuditTask) -> list[_AuditTask]:
        """The binaries of a folder. One that only a cluster's workers can see stays whole."""
        path, names, has_dwarf = task.path, [], False
        for name, index in open_paths([path], self._finder) if is_folder(path) else ():
            has_dwarf = has_dwarf or (not isinstance(index, InputError) and not lacks_dwarf(index))
            names.append(name.rpartition("(")[0] if _is_member(name) else name)
        return [_AuditTask(name, path) for name in dict.fromkeys(names)] if has_dwarf else [task]

    def give_up(self, task: _AuditTask, error: Callable[[str], InputError]) -> list[Outcome]:
        return [error(task.path)]

    def finish(self) -> None:
        """Each task has closed what it opened."""


def _is_member(name: str) -> bool:
    """The name of a static archive's member ends in parentheses."""
    return name.endswith(")") and not os.path.exists(name)


def audits(paths: Sequence[str], plan: Plan, arguments: argparse.Namespace) -> Iterator[Outcome]:
    """An error stands in for each binary that cannot be checked, whatever the reason."""
    scheduler = getattr(arguments, "scheduler", None)
    search = argparse.Namespace(**{key: getattr(arguments, key) for key in _SEARCH_OPTIONS})
    names = [rule.name for rule in plan.rules]
    work = _Auditor(search, names, plan._replace(rules=[], jobs=1 if scheduler else arguments.jobs))
    with Batch(work, 1, scheduler) as batch:
        for path in paths:
            if scheduler or (len(paths) > 1 and not (os.path.isdir(path) or is_folder(path))):
                yield from _as_tasks(batch, work.divide(_AuditTask(path)))
            else:
                yield from batch.results(waits=True)
                yield from _here(batch, work, path)
        yield from batch.results(waits=True)


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    """Those that choose the findings, and how they are shown."""
    add = parser.add_argument
    explanation = "let the known faults of toolchains fail like any other finding"
    add("--fail-on-known", action="store_true", default=None, help=explanation)
    for option, effect in (("--select", "run only these"), ("--ignore", "leave out these")):
        explanation = f"{effect} rules or groups, comma-separated; also `default` and `all`"
        add(
            option,
            type=lambda text: text.split(","),
            action="extend",
            metavar="RULES",
            help=explanation,
        )
    add("--all", action="store_true", help="list every finding, even if alike or known")
    explanation = "show each finding's producer, entry and instructions, for a bug report"
    add("--details", action="store_true", help=explanation)


def fails(findings: Iterable[Finding], arguments: argparse.Namespace) -> bool:
    failing = ("error", arguments.fail_on)
    return any(f.severity in failing and (arguments.fail_on_known or not f.known) for f in findings)


def text_style(arguments: argparse.Namespace) -> Style:
    lists_known = bool(arguments.fail_on_known) or arguments.all or arguments.details
    return Style(common.palette(arguments), arguments.all, lists_known)


def _as_tasks(batch: Batch[_AuditTask, Outcome], tasks: Iterable[_AuditTask]) -> Iterator[Outcome]:
    for task in tasks:
        batch.submit(task)
        yield from batch.results(waits=False)


def _here(batch: Batch[_AuditTask, Outcome], work: _Auditor, path: str) -> Iterator[Outcome]:
    """Opens each binary of a folder only once. After a fault, the rest become tasks."""
    done = set()
    try:
        for result in _side_by_side(work, path):
            done.add(result.path if isinstance(result, InputError) else result.input)
            yield result
    except Exception as error:
        if is_folder(path):
            yield from _as_tasks(
                batch, (t for t in work.divide(_AuditTask(path)) if t.path not in done)
            )
        else:
            yield as_input_error(path, error)


def _side_by_side(work: _Auditor, path: str) -> Iterator[Outcome]:
    """A folder's small binaries get a process each. Its large ones are shared out by units."""
    if work.jobs == 1 or not is_folder(path):
        yield from work.audits(_AuditTask(path))
        return
    with Batch(work.on_one_core(), work.jobs, None) as small:
        for result in work.audits(
            _AuditTask(path), lambda name: small.submit(_AuditTask(name, path))
        ):
            small.append(result)
            yield from small.results(waits=False)
        yield from small.results(waits=True)
