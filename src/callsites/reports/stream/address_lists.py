"""Telling a list of addresses, which is always a whole input, from a log that starts like one."""

import re

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.reports import addresses
from callsites.reports.stream.json_reports import too_large
from callsites.reports.stream.stretches import Hints, Stretch, encoded, lines_of

_FIRST_LINES = 50
_COMMENT = re.compile(r"\ufeff?\s*(?:#(?!\d+ +\S)|```|$)")
_OPENING_FENCE = re.compile(r"\ufeff?\s*```(?=0[xX]|\S+\+0[xX])")


class AddressList:
    """The first lines of an input, for as long as they may be a list of addresses."""

    def __init__(self, name: str, hints: Hints) -> None:
        self._name = name
        self._hints = hints
        self._is_forced = hints.format == "addresses"
        self._lines: list[str] = []
        self._size = 0
        self.doubt: InputError | None = None
        """Why it is no such list, to be said if the input turns out to hold nothing else."""

    def take(self, data: bytes) -> bool:
        """Adds lines, unless they show that the input is something else."""
        count = len(self._lines)
        lines = iter(lines_of(data))
        for line in lines:
            self._lines.append(line)
            if not (self._is_forced or _may_be_listed(line)):
                sample = [*self._lines, *(next(lines, "") for _ in range(_FIRST_LINES))]
                if addresses.recognises(sample[:_FIRST_LINES]):
                    self.doubt = self._read("".join(sample)).error
                break
        else:
            self._size += len(data)
            if self._size <= limits.REPORT_BYTES and len(self._lines) <= 2 * limits.STACK_FRAMES:
                return True
            self.doubt = too_large(self._name)
        del self._lines[count:]
        return False

    @property
    def data(self) -> bytes:
        return encoded("".join(self._lines))

    def finish(self) -> list[Stretch]:
        """The stretches of the list, or none if its lines are better taken for a log's."""
        text = "".join(self._lines)
        # A Markdown fence may share a line with the first or the last address.
        fence = _OPENING_FENCE.match(text)
        start = fence.end() if fence else 0
        closing = len(text.rstrip().removesuffix("```"))
        end = closing if text[:closing][-1:].isalnum() and "```" in text[closing:] else len(text)
        body = text[start:end]
        if not (self._is_forced or addresses.recognises(body.splitlines()[:_FIRST_LINES])):
            return []
        listed = self._read(body)
        if listed.error is not None and not self._is_forced and "0x" not in body:
            self.doubt = listed.error  # A log may well be a few plain numbers.
            return []
        return [Stretch(encoded(text[:start])), listed, Stretch(encoded(text[end:]))]

    def _read(self, text: str) -> Stretch:
        try:
            document = addresses.AddressDocument(self._name, text, self._hints.executable)
        except InputError as error:
            return Stretch(encoded(text), error=error, is_separate=True)
        return Stretch(encoded(text), document)


def _may_be_listed(line: str) -> bool:
    return bool(_COMMENT.match(line)) or addresses.recognises([line.rstrip().removesuffix("```")])
