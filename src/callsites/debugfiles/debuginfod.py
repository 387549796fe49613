"""Downloads from debuginfod servers, into the cache that other debuginfod clients use."""

import os
import time
import urllib.error
import urllib.request
from http.client import HTTPException

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.saving import saving
from callsites.objects.opening import open_objects

_CHUNK = 1 << 20
_TIMEOUT_SECONDS = 90


class _RefusedError(Exception):
    """What arrived must not be kept."""


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) else default


class Servers:
    def __init__(self) -> None:
        words = os.environ.get("DEBUGINFOD_URLS", "").split()
        self._urls = [w if "://" in w else f"http://{w}" for w in words if not w.startswith("ima:")]
        if not self._urls:
            raise InputError("DEBUGINFOD_URLS", "it names no server", "set it to use debuginfod")
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        own = os.environ.get("DEBUGINFOD_CACHE_PATH")
        self.folder = own or os.path.join(caches, "debuginfod_client")
        self.notices: list[str] = []
        self._asked: set[tuple[bytes, str]] = set()

    def fetch(self, build_id: bytes, kind: str) -> bool:
        """Whether the file is new in the cache. Each is asked for once."""
        if (build_id, kind) in self._asked:
            return False
        self._asked.add((build_id, kind))
        for url in list(self._urls):
            try:
                self._download(url, build_id, kind)
            except urllib.error.HTTPError as error:
                if error.code != 404:
                    self._tell(url, f"it answered {error.code} for {build_id.hex()}")
            except _RefusedError as error:
                self._tell(url, f"its {kind} for {build_id.hex()} was not used: {error}")
            except (OSError, HTTPException, ValueError, InputError) as error:
                self._tell(url, f"{getattr(error, 'reason', error)}; it is not asked again")
                self._urls.remove(url)
            else:
                return True
        return False

    def _tell(self, url: str, message: str) -> None:
        self.notices.append(f"debuginfod at {url.rpartition('@')[2]}: {message}")  # No password.

    def _download(self, url: str, build_id: bytes, kind: str) -> None:
        request = urllib.request.Request(f"{url.rstrip('/')}/buildid/{build_id.hex()}/{kind}")
        if headers := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
            with open(headers, encoding="utf-8") as lines:
                for name, _, value in (line.partition(":") for line in lines if ":" in line):
                    request.add_unredirected_header(name, value.strip())
        timeout = _setting("DEBUGINFOD_TIMEOUT", _TIMEOUT_SECONDS)
        deadline = time.monotonic() + _setting("DEBUGINFOD_MAXTIME", 3600)
        largest = _setting("DEBUGINFOD_MAXSIZE", limits.SECTION_BYTES)
        folder = os.path.join(self.folder, build_id.hex())
        with urllib.request.urlopen(request, timeout=timeout) as response:
            os.makedirs(folder, exist_ok=True)
            with saving(os.path.join(folder, kind)) as file:
                while chunk := response.read1(_CHUNK):
                    file.write(chunk)
                    if file.tell() > largest or time.monotonic() > deadline:
                        raise _RefusedError("it is over DEBUGINFOD_MAXSIZE or DEBUGINFOD_MAXTIME")
                file.flush()
                _require_id(file.name, build_id)


def _require_id(path: str, build_id: bytes) -> None:
    try:
        ids = [file.build_id for file in open_objects(path)]
    except InputError as error:
        raise _RefusedError(error.cause) from error
    if build_id not in ids:
        raise _RefusedError("it has another build id")
