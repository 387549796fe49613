"""Which parts of this machine's file system a report may lead us into."""

import os
from collections.abc import Iterable

# What is installed here tells a stranger nothing that the distribution does not publish.
SYSTEM_LIBRARY_FOLDERS = (
    *("/lib", "/lib32", "/lib64", "/usr/lib", "/usr/lib32", "/usr/lib64"),
    *("/usr/local/lib", "/usr/local/lib64", "/usr/libexec", "/System/Library"),
    # Where Debian keeps the libraries of programs that run under an emulator.
    *("/usr/aarch64-linux-gnu", "/usr/arm-linux-gnueabihf"),
    *("/usr/riscv64-linux-gnu", "/usr/i686-linux-gnu"),
)


class Area:
    """Some files and folders, with all that lies below them."""

    def __init__(self, roots: Iterable[str]) -> None:
        roots = list(roots)
        self._named = tuple(os.path.join(os.path.abspath(r), "") for r in roots if _is_plain(r))
        # The area must not move if the process changes its folder.
        self._roots = [r if os.path.isabs(r) else os.path.join(os.getcwd(), r) for r in roots]
        self._resolved: tuple[str, ...] | None = None

    def expire(self) -> None:
        """Says that a root may be a link that now leads elsewhere, as after a deployment."""
        self._resolved = None

    @property
    def _real(self) -> tuple[str, ...]:
        if self._resolved is None:
            self._resolved = tuple(os.path.join(os.path.realpath(each), "") for each in self._roots)
        return self._resolved

    def holds(self, path: str) -> bool:
        """Whether the file lies inside, once all links have been followed."""
        return os.path.join(os.path.realpath(path), "").startswith(self._real)

    def leads_to(self, path: str) -> bool:
        """Whether the path is spelled as one inside. A link there may lead anywhere."""
        spelled = os.path.join(os.path.abspath(path), "")
        is_inside = spelled.startswith(self._named + self._real)
        return is_inside and (_is_plain(os.path.dirname(path)) or self.holds(path))


def tidied(path: str) -> str:
    """Without needless slashes and dots, as far as that cannot change where it leads."""
    return os.path.normpath(path) if _is_plain(path) else path.rstrip("/")


def _is_plain(path: str) -> bool:
    """After a link, `..` does not undo the step before it."""
    return ".." not in path.lstrip("./").split("/")
