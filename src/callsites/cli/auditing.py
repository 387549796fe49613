"""What `verify`, `stats` and `diff` share: the audits of the paths given, one by one."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from callsites.cli import common
from callsites.cli.progress import Progress
from callsites.index.inputs import open_paths
from callsites.model.errors import InputError, as_input_error
from callsites.model.findings import Audit
from callsites.tasks.batches import Batch
from callsites.verify.auditing import Plan, audit_paths
from callsites.verify.catalogue import chosen_rules

_SEARCH_OPTIONS = ("debug_path", "sysroot", "arch", "cache", "confine")


class _Work:
    """Auditing one path, as a task for another process."""

    def __init__(self, search: argparse.Namespace, rules: list[str], plan: Plan) -> None:
        self._search = search
        self._rules = rules
        self._plan = plan
        self._finder = common.finder_for(search)

    def __reduce__(self) -> tuple[object, ...]:
        """Rules travel to a cluster by their names, and its workers find files for themselves."""
        return _Work, (self._search, self._rules, self._plan)

    def audits(self, path: str) -> Iterator[Audit | InputError]:
        plan, progress = self._plan._replace(rules=chosen_rules(self._rules, [])), Progress("B")
        try:
            for result in audit_paths([path], self._finder, plan, progress.show):
                progress.clear()
                yield result
        finally:
            progress.clear()

    def do(self, task: str) -> list[Audit | InputError]:
        try:
            return list(self.audits(task))
        except Exception as error:
            return [as_input_error(task, error)]

    def divide(self, task: str) -> list[str]:
        """The binaries of a folder. One that only a cluster's workers can see stays whole."""
        if not os.path.isdir(task):
            return [task]
        found = (name for name, _ in open_paths([task], self._finder))
        # The name of an archive's member ends in parentheses.
        return list(dict.fromkeys(n if os.path.exists(n) else n.rpartition("(")[0] for n in found))

    def give_up(self, task: str, error: Callable[[str], InputError]) -> list[Audit | InputError]:
        return [error(task)]

    def finish(self) -> None:
        """Each task has closed what it opened."""


def audits(
    paths: Sequence[str], plan: Plan, arguments: argparse.Namespace
) -> Iterator[Audit | InputError]:
    """An error stands in for each binary that cannot be checked, whatever the reason."""
    scheduler = getattr(arguments, "scheduler", None)
    search = argparse.Namespace(**{key: getattr(arguments, key) for key in _SEARCH_OPTIONS})
    names = [rule.name for rule in plan.rules]
    work = _Work(search, names, plan._replace(rules=[], jobs=1 if scheduler else arguments.jobs))
    with Batch(work, 1, scheduler) as batch:
        for path in paths:
            if scheduler or (len(paths) > 1 and not os.path.isdir(path)):
                yield from _as_tasks(batch, work.divide(path))
            else:
                yield from batch.results(waits=True)
                yield from _here(batch, work, path)
        yield from batch.results(waits=True)


def _as_tasks(
    batch: Batch[str, Audit | InputError], paths: Iterable[str]
) -> Iterator[Audit | InputError]:
    for path in paths:
        batch.submit(path)
        yield from batch.results(waits=False)


def _here(
    batch: Batch[str, Audit | InputError], work: _Work, path: str
) -> Iterator[Audit | InputError]:
    """Opens each binary of a folder only once. After a fault, the rest become tasks."""
    done = set()
    try:
        for result in work.audits(path):
            done.add(result.path if isinstance(result, InputError) else result.input)
            yield result
    except Exception as error:
        if os.path.isdir(path):
            yield from _as_tasks(batch, (each for each in work.divide(path) if each not in done))
        else:
            yield as_input_error(path, error)
