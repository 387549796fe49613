"""Writing a file so that no reader, and no crash, ever leaves half of it."""

import contextlib
import os

from callsites.model.errors import unreadable


def save_atomically(path: str, content: bytes) -> None:
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            file.write(content)
        os.replace(temporary, path)
    except OSError as error:
        raise unreadable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
