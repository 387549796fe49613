import importlib.util
import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from truth.crashing import kernel_writes_cores

import callsites

pytest.register_assert_rewrite("support")

# A background job starts with these ignored. Children would inherit that, and tests wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_sessionstart():
    """An extension left by an editable install hides later edits to its source."""
    for extension in Path(callsites.__file__).parent.rglob("*.so"):
        source = extension.with_name(extension.name.partition(".")[0] + ".py")
        is_editable = "site-packages" not in source.parts
        if is_editable and source.exists() and source.stat().st_mtime > extension.stat().st_mtime:
            pytest.exit(f"{source} is newer than its extension; install again, or delete *.so")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["CALLSITES_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def _is_installed(tool):
    tool = str(tool)
    if tool == "cores":
        return kernel_writes_cores()
    if tool.startswith("python:"):
        return importlib.util.find_spec(tool.removeprefix("python:")) is not None
    return os.path.exists(tool) if "/" in tool else shutil.which(tool) is not None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    tools = [tool for mark in item.iter_markers("needs") for tool in mark.args]
    missing = [str(tool) for tool in tools if not _is_installed(tool)]
    if missing:
        stop = pytest.fail if os.environ.get("CALLSITES_REQUIRE_TOOLS") else pytest.skip
        stop(f"needs {', '.join(missing)}")


def pytest_terminal_summary(terminalreporter):
    """Says what the skipped tests needed, since a run that skips them all still passes."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}")
    if any("cores" in reason for reason in reasons):
        terminalreporter.write_line(
            "The kernel writes no core files here, as under systemd-coredump or Apport. "
            "To test dumps, run `sysctl kernel.core_pattern=core`."
        )
