"""The threads and frames that the user asked to see."""

from collections.abc import Collection
from typing import NamedTuple

from callsites.model.frames import Backtrace, Frame, Thread


class Selection(NamedTuple):
    threads: Collection[str] = ()
    """Ids, names, patterns of names, or `crashed`. Empty for all."""
    most_frames: int | None = None

    def of(self, backtrace: Backtrace) -> Backtrace:
        if not self.threads and self.most_frames is None:
            return backtrace
        threads, notices = backtrace.threads, backtrace.notices
        if self.threads and threads:
            threads = [thread for thread in threads if self._wants(thread)]
            if not threads:
                notices = [*notices, f"{backtrace.input}: no thread matches --thread"]
        if self.most_frames is not None:
            threads = [first_frames(thread, self.most_frames) for thread in threads]
        return backtrace._replace(threads=threads, notices=notices)

    def _wants(self, thread: Thread) -> bool:
        from fnmatch import fnmatchcase

        return any(
            wanted in (str(thread.id), thread.name)
            or (wanted == "crashed" and thread.crashed)
            or (thread.name is not None and fnmatchcase(thread.name, wanted))
            for wanted in self.threads
        )


def first_frames(thread: Thread, count: int) -> Thread:
    indexes = [index for index, frame in enumerate(thread.frames) if isinstance(frame, Frame)]
    if len(indexes) <= count:
        return thread
    return thread._replace(
        frames=thread.frames[: indexes[count]], omitted_frames=len(indexes) - count
    )
