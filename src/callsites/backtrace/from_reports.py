"""One report in; its backtrace out, or the frames that it lacks."""

from callsites.backtrace.additions import additions_to
from callsites.backtrace.options import Options
from callsites.backtrace.rebuilding import Rebuilder
from callsites.backtrace.store import Store
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.report import Additions, Report
from callsites.process.address_space import AddressSpace
from callsites.tailcall.linking import Member


class ReportJob:
    def __init__(self, report: Report, store: Store, options: Options) -> None:
        if sum(len(stack.frames) for stack in report.stacks) > limits.STACK_FRAMES:
            cause = f"it has more than {limits.STACK_FRAMES:,} frames"
            raise InputError(report.name, cause, "keep only the innermost ones")
        self._options = options
        self._prepare(report, store)
        while store.may_fetch:
            for stack in self._report.stacks:
                self._rebuilder.place(stack)
            if not store.fetch(loaded.module for loaded in self._rebuilder.modules_with_frames()):
                break
            self._prepare(report, store)

    def _prepare(self, report: Report, store: Store) -> None:
        self._notices: list[str] = []
        if report.needs_anchoring:
            from callsites.backtrace.anchoring import anchor

            report, self._notices = anchor(report, store)
        store.answers.trim()
        modules = [store.load(module) for module in report.modules]
        members = tuple(
            dict.fromkeys(Member(each.name, each.index) for each in modules if each.name)
        )
        self._report = report
        self._space = AddressSpace(modules)
        self._bridges = store.bridges(members, report.lists_all_modules)
        self._rebuilder = Rebuilder(self._space, self._bridges, self._options, store.answers)

    def backtrace(self) -> Backtrace:
        stacks = [stack for stack in self._report.stacks if not stack.is_copy]
        threads = [self._rebuilder.thread(stack) for stack in stacks]
        return Backtrace(self._report.name, threads, self.notices())

    def additions(self) -> list[Additions]:
        return [
            additions_to(self._rebuilder.place(stack), self._space, self._bridges, self._options)
            for stack in self._report.stacks
        ]

    def notices(self) -> list[str]:
        return self._notices + self._rebuilder.notices(bool(self._notices))
