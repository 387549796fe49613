"""Downloads from debuginfod servers, into the cache that other debuginfod clients use."""

import base64
import contextlib
import glob
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Hashable
from http.client import HTTPException
from typing import NamedTuple

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.objects.opening import open_objects

_CHUNK = 1 << 20
_TIMEOUT_SECONDS = 90
_REST_PER_WAIT = 10
_UNCHECKED = ".callsites.{}.tmp"
_ABANDONED_SECONDS = 3600


class _RefusedError(Exception):
    """What arrived must not be kept."""


class _Endpoint(NamedTuple):
    url: str
    """Without the user's name and password, so that no message can show them."""
    authorization: str | None
    needs_signatures: bool


class _Failure(NamedTuple):
    """What stands in for a server's answer until it is worth asking again."""

    until: float
    message: str | None


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) else default


def _servers(words: list[str]) -> list[_Endpoint]:
    """A word such as `ima:enforcing` sets the policy for the servers after it."""
    servers, needs_signatures = [], False
    for word in words:
        if word.startswith("ima:"):
            needs_signatures = word != "ima:ignore"
            continue
        scheme, _, rest = (word if "://" in word else f"http://{word}").partition("://")
        login, _, place = ("", "", rest) if scheme == "file" else rest.rpartition("@")
        secret = urllib.parse.unquote_to_bytes(login if ":" in login else f"{login}:")
        authorization = f"Basic {base64.b64encode(secret).decode()}" if login else None
        servers.append(_Endpoint(f"{scheme}://{place}", authorization, needs_signatures))
    return servers


class Servers:
    """The servers in DEBUGINFOD_URLS. A miss or a failure is remembered only for a while."""

    def __init__(self) -> None:
        self._servers = _servers(os.environ.get("DEBUGINFOD_URLS", "").split())
        if not self._servers:
            raise InputError("DEBUGINFOD_URLS", "it names no server", "set it to use debuginfod")
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        own = os.environ.get("DEBUGINFOD_CACHE_PATH")
        self.folder = own or os.path.join(caches, "debuginfod_client")
        self.notices: list[str] = []
        self._failures: dict[Hashable, _Failure] = {}
        """By server if it did not answer, and otherwise by server, build id and kind."""

    def expire(self) -> None:
        now = time.monotonic()
        self._failures = {key: each for key, each in self._failures.items() if each.until > now}

    def fetch(self, build_id: bytes, kind: str) -> bool:
        """Whether a server gave the file, which is then in the cache."""
        notices = []
        for server in self._servers:
            failure = self._failures.get(server) or self._failures.get((server, build_id, kind))
            failure = failure or self._ask(server, build_id, kind)
            if failure is None:
                return True
            if failure.message is not None:
                notices.append(f"debuginfod at {server.url}: {failure.message}")
        self.notices += [notice for notice in notices if notice not in self.notices]
        return False

    def _ask(self, server: _Endpoint, build_id: bytes, kind: str) -> _Failure | None:
        if server.needs_signatures:
            cause = "it was not asked, since ima:enforcing needs signatures, which are not checked"
            return _Failure(0, f"{cause}; fetch the files with debuginfod-find")
        started, message = time.monotonic(), None
        key: Hashable = (server, build_id, kind)
        try:
            self._download(server, build_id, kind)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code != 404:
                message = f"it answered {error.code} for {build_id.hex()}"
        except _RefusedError as error:
            message = f"its {kind} for {build_id.hex()} was not used: {error}"
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            is_miss = server.url.startswith("file:") and isinstance(reason, FileNotFoundError)
            if not is_miss:
                key, message = server, f"{reason}; it is not asked again for a while"
        else:
            return None
        now = time.monotonic()
        rest = max(limits.RECHECK_SECONDS, _REST_PER_WAIT * (now - started))
        self._failures[key] = _Failure(now + rest, message)
        return self._failures[key]

    def _download(self, server: _Endpoint, build_id: bytes, kind: str) -> None:
        timeout = _setting("DEBUGINFOD_TIMEOUT", _TIMEOUT_SECONDS)
        deadline = time.monotonic() + _setting("DEBUGINFOD_MAXTIME", 3600)
        largest = _setting("DEBUGINFOD_MAXSIZE", limits.SECTION_BYTES)
        request = _request(server, f"buildid/{build_id.hex()}/{kind}")
        # Other clients trust what they find under an id, so nothing goes there unchecked.
        unchecked = os.path.join(self.folder, _UNCHECKED.format(os.urandom(8).hex()))
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                os.makedirs(self.folder, mode=0o700, exist_ok=True)
                self._remove_abandoned()
                with open(unchecked, "xb") as file:
                    while chunk := response.read1(_CHUNK):
                        file.write(chunk)
                        if file.tell() > largest or time.monotonic() > deadline:
                            cause = "it is over DEBUGINFOD_MAXSIZE or DEBUGINFOD_MAXTIME"
                            raise _RefusedError(cause)
                if getattr(response, "length", None):  # So many promised bytes did not come.
                    raise _RefusedError("it was cut short")
            _check(unchecked, build_id, kind)
            os.makedirs(os.path.join(self.folder, build_id.hex()), exist_ok=True)
            os.replace(unchecked, os.path.join(self.folder, build_id.hex(), kind))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(unchecked)

    def _remove_abandoned(self) -> None:
        """A process that is killed leaves the file that it was downloading."""
        for path in glob.glob(os.path.join(glob.escape(self.folder), _UNCHECKED.format("*"))):
            with contextlib.suppress(OSError):
                if time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS:
                    os.unlink(path)


def _request(server: _Endpoint, path: str) -> urllib.request.Request:
    """A request whose headers, which may hold secrets, do not follow a redirection."""
    request = urllib.request.Request(f"{server.url.rstrip('/')}/{path}")
    if server.authorization is not None:
        request.add_unredirected_header("Authorization", server.authorization)
    if headers := os.environ.get("DEBUGINFOD_HEADERS_FILE"):
        with open(headers, encoding="utf-8") as lines:
            for name, _, value in (line.partition(":") for line in lines if ":" in line):
                request.add_unredirected_header(name, value.strip())
    return request


def _check(path: str, build_id: bytes, kind: str) -> None:
    try:
        files = [file for file in open_objects(path) if file.build_id == build_id]
    except InputError as error:
        raise _RefusedError(error.cause) from error
    if not files:
        raise _RefusedError("it has another build id")
    if kind == "executable" and not files[0].has_code:
        raise _RefusedError("it has no code")
    if kind == "debuginfo" and files[0].has_code and not files[0].has_section(".debug_info"):
        raise _RefusedError("it has no DWARF")
