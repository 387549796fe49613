"""One report in; its backtrace out, or the frames that it lacks."""

from typing import final

from callsites.backtrace.gap.bridge import bridges_of
from callsites.backtrace.options import Options
from callsites.backtrace.report.additions import additions_to
from callsites.backtrace.threads import Rebuilder
from callsites.catalogue.modules import Catalogue
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.report import Additions, Report
from callsites.process.address_space import AddressSpace


@final
class ReportJob:
    def __init__(self, report: Report, catalogue: Catalogue, options: Options) -> None:
        self._options = options
        if sum([len(stack.frames) for stack in report.stacks]) > limits.STACK_FRAMES:
            cause = f"it has more than {limits.STACK_FRAMES:,} frames"
            raise InputError(report.name, cause, "keep only the innermost ones")
        self._prepare(report, catalogue)
        while catalogue.may_fetch:
            for stack in self._report.stacks:
                self._rebuilder.place(stack)
            if not catalogue.fetch(
                [loaded.module for loaded in self._rebuilder.modules_with_frames()]
            ):
                break
            self._prepare(report, catalogue)

    def _prepare(self, report: Report, catalogue: Catalogue) -> None:
        self._notices: list[str] = []
        if report.needs_anchoring:
            from callsites.backtrace.report.anchors import anchor

            report, self._notices = anchor(report, catalogue)
        found = [catalogue.find(module) for module in report.modules]
        modules = [found[n].loaded_as(report.modules[n]) for n in range(len(found))]
        members = tuple({each.member: None for each in found if each.member.name})
        self._report = report
        self._space = AddressSpace(modules)
        self._bridges = bridges_of(
            catalogue.program(members, report.lists_all_modules), self._options
        )
        self._rebuilder = Rebuilder(self._space, self._bridges, self._options)

    def backtrace(self) -> Backtrace:
        threads = [
            self._rebuilder.thread(stack, self._rebuilder.reported_frames(stack))
            for stack in self._report.stacks
            if not stack.is_copy
        ]
        return Backtrace(self._report.name, threads, self.notices())

    def additions(self) -> list[Additions]:
        return [
            additions_to(self._rebuilder.place(stack), self._space, self._bridges)
            for stack in self._report.stacks
        ]

    def notices(self) -> list[str]:
        return self._notices + self._rebuilder.notices(bool(self._notices))
