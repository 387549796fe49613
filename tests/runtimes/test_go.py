"""The ways in which a Go program ends. Go's own trace gives the truth."""

import pytest
from truth.building import PROGRAMS, run
from truth.crashing import crash

from callsites import Session

pytestmark = pytest.mark.needs("go", "cores")


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    source = PROGRAMS / "runtimes/fatal.go"
    run("env", f"GOCACHE={folder}/cache", "go", "build", "-o", folder / "fatal", source)

    def read(way):
        core, _ = crash(folder / way, folder / "fatal", way, environment={"GOTRACEBACK": "crash"})
        result = Session(args=True, check=True).backtrace_report(core)
        return result, [each for each in result.threads[0].frames if each.kind != "gap"]

    return read


def test_a_register_does_not_outlast_a_panic(ended):
    result, frames = ended("nil")
    (method,) = [each for each in frames if each.function == "main.(*box).add"]
    assert {each.value for each in method.args if each.name == "x"} <= {5, None}
    assert frames[-1].function == "runtime.goexit"
    assert result.threads[0].check.reason is None


def test_nothing_has_called_morestack_on_the_systems_stack(ended):
    result, frames = ended("overflow")
    assert frames[-1].function == "runtime.morestack"
    assert result.crash.summary == "Go fatal error while a stack grew"


def test_a_fatal_error_is_followed_back_to_its_goroutine(ended):
    result, frames = ended("unlock")
    assert (result.crash.summary, result.crash.function) == ("Go fatal error", "main.release")
    assert [each.function for each in frames[-3:]] == [
        "main.main",
        "runtime.main",
        "runtime.goexit",
    ]
