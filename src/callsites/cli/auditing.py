"""What `verify`, `stats` and `diff` share: the audits of the paths given, one by one."""

import argparse
import os
from collections.abc import Iterable, Iterator
from functools import partial

from callsites.cli import common
from callsites.cli.progress import Progress
from callsites.debugfiles.finder import FileFinder
from callsites.index.inputs import open_paths
from callsites.model.errors import InputError
from callsites.model.findings import Audit
from callsites.verify.auditing import Plan, audit_paths
from callsites.verify.catalogue import chosen_rules


def audits(
    paths: Iterable[str], plan: Plan, arguments: argparse.Namespace
) -> Iterator[Audit | InputError]:
    finder = common.finder_for(arguments)
    if getattr(arguments, "scheduler", None):
        yield from _on_cluster(paths, plan, finder, arguments)
        return
    progress = Progress("B")
    try:
        for result in audit_paths(paths, finder, plan._replace(jobs=arguments.jobs), progress.show):
            progress.clear()
            yield result
    finally:
        progress.clear()


def _on_cluster(
    paths: Iterable[str], plan: Plan, finder: FileFinder, arguments: argparse.Namespace
) -> Iterator[Audit | InputError]:
    """A task is one binary. A folder that only the workers can see is one task."""
    from callsites.tasks.batches import Batch

    keys = ("debug_path", "sysroot", "arch", "cache", "confine")
    search = argparse.Namespace(**{key: getattr(arguments, key) for key in keys})
    names = [rule.name for rule in plan.rules]
    work = partial(_audit_path, search, names, plan._replace(rules=[], jobs=1))
    tasks = (
        binary
        for path in paths
        for binary in (
            dict.fromkeys(name for name, _ in open_paths([path], finder))
            if os.path.isdir(path)
            else [path]
        )
    )
    for _, results in Batch(work, 1, arguments.scheduler).run(tasks):
        yield from results


def _audit_path(
    search: argparse.Namespace, rules: list[str], plan: Plan, path: str
) -> Iterator[Audit | InputError]:
    return audit_paths(
        [path], common.finder_for(search), plan._replace(rules=chosen_rules(rules, []))
    )
