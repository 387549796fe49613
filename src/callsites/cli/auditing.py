"""What `verify`, `stats` and `diff` share: the audits of the paths given, one by one."""

import argparse
from collections.abc import Iterable, Iterator

from callsites.cli.progress import Progress
from callsites.debugfiles.finder import FileFinder
from callsites.model.errors import InputError
from callsites.model.findings import Audit
from callsites.verify.auditing import Plan, audit_paths


def audits(
    paths: Iterable[str], plan: Plan, arguments: argparse.Namespace
) -> Iterator[Audit | InputError]:
    finder = FileFinder(arguments.debug_path, arguments.sysroot, arguments.arch)
    progress = Progress("B")
    try:
        for result in audit_paths(paths, finder, plan._replace(jobs=arguments.jobs), progress.show):
            progress.clear()
            yield result
    finally:
        progress.clear()
