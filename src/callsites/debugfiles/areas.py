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
        self._named = tuple(os.path.join(os.path.abspath(root), "") for root in roots)
        self._real = tuple(os.path.join(os.path.realpath(root), "") for root in roots)

    def holds(self, path: str) -> bool:
        """Whether the file lies inside, once all links have been followed."""
        return os.path.join(os.path.realpath(path), "").startswith(self._real)

    def leads_to(self, path: str) -> bool:
        """Whether the path is spelled as one inside. A link there may lead anywhere."""
        # After a link, `..` does not undo the step before it.
        is_plain = ".." not in os.path.dirname(path).lstrip("./").split("/")
        spelled = os.path.join(os.path.abspath(path), "")
        return spelled.startswith(self._named + self._real) and (is_plain or self.holds(path))
