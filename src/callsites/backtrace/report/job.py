"""One report in; its backtrace out, or the frames that it lacks."""

from importlib import import_module
from typing import final

from callsites.backtrace.gap.bridge import bridges_of
from callsites.backtrace.options import Options
from callsites.backtrace.report.additions import additions_to
from callsites.backtrace.threads import Rebuilder
from callsites.catalogue.modules import Catalogue
from callsites.diagnosis.modules import lack_notices
from callsites.diagnosis.reported import diagnose_report
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.records import make_record
from callsites.model.report import Additions, Report
from callsites.process.address_space import AddressSpace


@final
class _PlacedReport:
    """A report, with the files of its modules where they were loaded."""

    def __init__(self, report: Report, catalogue: Catalogue, options: Options) -> None:
        self._notices: list[str] = []
        if report.placer is not None:
            report, self._notices = import_module(report.placer).place(report, catalogue)
        if report.needs_anchoring:
            from callsites.backtrace.report.anchors import anchor

            report, notices = anchor(report, catalogue)
            self._notices += notices
        found = [catalogue.find(module) for module in report.modules]
        modules = [found[n].loaded_as(report.modules[n]) for n in range(len(found))]
        members = tuple({each.member: None for each in found if each.member.name})
        self._catalogue = catalogue
        self.report = report
        self.space = AddressSpace(modules)
        self.bridges = bridges_of(catalogue.program(members, report.lists_all_modules), options)
        self.rebuilder = Rebuilder(self.space, self.bridges, options)

    def notices(self) -> list[str]:
        self._catalogue.survey(self.rebuilder.modules_with_frames())
        return self._notices + self.rebuilder.notices(bool(self._notices))


@final
class ReportJob:
    def __init__(self, report: Report, catalogue: Catalogue, options: Options) -> None:
        if sum([len(stack.frames) for stack in report.stacks]) > limits.STACK_FRAMES:
            cause = f"it has more than {limits.STACK_FRAMES:,} frames"
            raise InputError(report.name, cause, "keep only the innermost ones")
        self._report = report
        self._catalogue = catalogue
        self._options = options
        self._notices: list[str] = []

    def backtrace(self) -> Backtrace:
        return self._catalogue.answer(self._report.is_remote, self._backtrace)

    def additions(self) -> list[Additions]:
        """For each stack, the frames that it lacks."""
        return self._catalogue.answer(self._report.is_remote, self._additions)

    def notices(self) -> list[str]:
        """The notices that go with the result of `additions`."""
        return self._notices

    def _backtrace(self) -> Backtrace:
        placed = self._with_files()
        rebuilder = placed.rebuilder
        options, stacks = self._options, [s for s in placed.report.stacks if not s.is_copy]
        frames = [rebuilder.reported_frames(stack) for stack in stacks]
        threads = [rebuilder.thread(stacks[n], frames[n]) for n in range(len(stacks))]
        with_frames = rebuilder.modules_with_frames()
        crash, signature = diagnose_report(
            self._report, stacks, frames, threads, with_frames, options.strings
        )
        modules = rebuilder.module_statuses()
        notices = placed.notices() + lack_notices(modules)
        fields = (self._report.name, threads, notices, crash, signature, tuple(modules), (), None)
        backtrace: Backtrace = make_record(Backtrace, fields)
        if options.source_folders is None:
            return backtrace
        from callsites.diagnosis.source_lines import with_source

        finder = self._catalogue.finder
        return with_source(backtrace, placed.space, finder, options.source_folders, True)

    def _additions(self) -> list[Additions]:
        placed = self._with_files()
        additions = [
            additions_to(placed.rebuilder.place(stack), placed.space, placed.bridges)
            for stack in placed.report.stacks
        ]
        self._notices = placed.notices()
        return additions

    def _with_files(self) -> _PlacedReport:
        """A download may show that more is lacking."""
        catalogue = self._catalogue
        placed = _PlacedReport(self._report, catalogue, self._options)
        while catalogue.may_fetch:
            frames = [placed.rebuilder.reported_frames(stack) for stack in placed.report.stacks]
            if not placed.rebuilder.fetch_lacking(catalogue, frames):
                break
            placed = _PlacedReport(self._report, catalogue, self._options)
        return placed
