"""Writing a file so that no reader, and no crash, ever leaves half of it."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from callsites.model.errors import unreadable


@contextlib.contextmanager
def saving(path: str) -> Iterator[BinaryIO]:
    """The file takes its name once the block has ended well."""
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            yield file
        os.replace(temporary, path)
    except OSError as error:
        raise unreadable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def save_atomically(path: str, content: bytes) -> None:
    with saving(path) as file:
        file.write(content)
