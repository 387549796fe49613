"""The debuggers' side of the talk with one long-lived `callsites plugin serve`."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 60


class TailCalls:
    """The answer for one thread, to be read along with the debugger's own physical frames."""

    def __init__(self, frames: list[dict[str, Any]]) -> None:
        self._frames = frames
        self._pcs: list[int] = []
        self._is_in_step = True
        self._by_pcs: dict[tuple[int, ...], list[dict[str, Any]]] = {}
        """By the pcs on both sides of a gap, if every such gap has the same frames."""
        for depth, below in enumerate(frames[:-1]):
            pcs = (below["pc"], frames[depth + 1]["pc"])
            if self._by_pcs.setdefault(pcs, below["tail_calls"]) != below["tail_calls"]:
                self._by_pcs[pcs] = []

    def before(self, pc: int) -> list[dict[str, Any]]:
        """Those to show before the next physical frame."""
        depth = len(self._pcs)
        self._pcs.append(pc)
        if depth >= len(self._frames) or self._frames[depth]["pc"] != pc:
            self._is_in_step = False
        if self._is_in_step and depth:
            return list(self._frames[depth - 1]["tail_calls"])
        return self._by_pcs.get(tuple(self._pcs[-2:]), [])


class Client:
    """Starts the server when it is first needed, and again after a failure."""

    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self._last_complaint = ""

    def ask(
        self, question: Callable[[], dict[str, Any]], read: Callable[[int, int], bytes]
    ) -> TailCalls | None:
        """None if anything fails, so that the debugger goes on as it would without us."""
        try:
            answer = self._exchange(question())
            while "read" in answer:
                answer = self._exchange({"bytes": read(answer["read"], answer["size"]).hex()})
        except BaseException as error:
            self._stop()  # Its next line would be taken for the answer to another question.
            if not isinstance(error, Exception):
                raise
            answer = {"error": str(error) or type(error).__name__}
        if "error" not in answer:
            return TailCalls(answer["frames"])
        if answer["error"] != self._last_complaint:
            self._last_complaint = answer["error"]
            print(f"callsites: no frames were added: {answer['error']}", file=sys.stderr)
        return None

    def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        if self._server is None:
            self._server = _start_server()
        questions, answers = self._server.stdin, self._server.stdout
        assert questions is not None
        assert answers is not None
        questions.write(json.dumps(message).encode() + b"\n")
        questions.flush()
        if not select.select([answers], [], [], _PATIENCE_SECONDS)[0]:
            raise TimeoutError("it took too long; fill the cache with `callsites index`")
        line = answers.readline()
        if not line:
            raise EOFError("`callsites plugin serve` has ended; run it to see why")
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _stop(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.kill()
            with contextlib.suppress(OSError):
                server.communicate()


def _start_server() -> subprocess.Popen[bytes]:
    # The script lies in PREFIX/lib/pythonX.Y/site-packages/callsites/plugins/scripts.
    beside = [str(prefix / "bin") for prefix in list(Path(__file__).parents)[6:7]]
    program = shutil.which("callsites", path=os.pathsep.join([*beside, *os.get_exec_path()]))
    if program is None:
        raise FileNotFoundError("the command `callsites` was not found; put it on the PATH")
    options = shlex.split(os.environ.get("CALLSITES_PLUGIN_OPTIONS", ""))
    return subprocess.Popen(
        [program, "plugin", "serve", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != "PYTHONHOME"},
        start_new_session=True,  # A Ctrl-C is meant for the debugger's program.
    )
