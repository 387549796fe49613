"""What Abseil's handler of failure signals prints: the pc, then a walk of frame pointers."""

import re

from callsites.model.report import FoundBy
from callsites.reports.text.dialect import ADDRESS, Role, Row
from callsites.reports.text.dialects.glog import Glog

_SMALLEST_SIGNAL_FRAME = 512


class Abseil(Glog):
    """Its rows are glog's, with a column for the sizes of frames."""

    LOOSENESS = 0
    START = "(?:PC: )?@ "
    ROW = (
        rf"(?<!\S)(?P<first>PC: )?@(?P<address> +{ADDRESS}) +(?:(?P<size>\d{{1,10}})|\(unknown\))"
        r"  (?P<function>\S.*)"
    )

    def read(self, row: re.Match[str]) -> Row:
        return super().read(row)._replace(found_by=FoundBy.FRAME_POINTER, is_pc=bool(row["first"]))

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """The walk starts in the handler, so the pc's caller comes only after the trampoline."""
        if not rows[0].is_pc or len(rows) == 1:
            return rows
        at = next((n for n in range(1, len(rows)) if not _is_handler(rows[n])), len(rows) - 1)
        is_large = int(matches[at]["size"] or _SMALLEST_SIGNAL_FRAME) >= _SMALLEST_SIGNAL_FRAME
        if rows[at].role is not Role.SIGNAL and (rows[at].source.function or not is_large):
            return [rows[0], rows[1]._replace(follows_omission=True), *rows[2:]]
        if rows[at + 1 :] and rows[at + 1].address == rows[0].address:  # The pc once more.
            at += 1
        handlers = [row._replace(role=Role.IGNORED) for row in rows[1 : at + 1]]
        return [rows[0], *handlers, *rows[at + 1 :]]

    def before_name(self, beside: re.Match[str]) -> str:
        return "  (unknown)  "


def _is_handler(row: Row) -> bool:
    return (row.source.function or "").startswith("absl::")
