"""Writing a file so that no reader, and no crash, ever leaves half of it."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from callsites.model.errors import unwritable

_OWNER_WRITES = 0o600


@contextlib.contextmanager
def saving(path: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes its name once the block has ended well.

    It has no permission that `mode` lacks. Beyond that, it has those of the file that it replaces,
    or else those that the umask leaves. It keeps the replaced file's owner if it can.
    """
    folder, name = os.path.split(path)
    # The name is shortened because the whole may be as long as the file system allows.
    temporary = os.path.join(folder, f"{name[:50]}.{os.urandom(4).hex()}.tmp")
    mode = mode & 0o666 | _OWNER_WRITES
    try:
        replaced = os.stat(path) if os.path.isfile(path) else None
        mode &= 0o666 if replaced is None else replaced.st_mode
        with open(temporary, "xb", opener=lambda at, flags: os.open(at, flags, mode)) as file:
            if replaced is not None:
                with contextlib.suppress(OSError):  # Only root may give a file away.
                    os.fchown(file.fileno(), replaced.st_uid, replaced.st_gid)
                os.fchmod(file.fileno(), mode)
            yield file
        os.replace(temporary, path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def save_atomically(path: str, content: bytes) -> None:
    with saving(path) as file:
        file.write(content)
