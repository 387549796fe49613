"""The command in a real pipe: pauses, signals and closed streams."""

import fcntl
import os
import signal
import subprocess
import sys
import termios
import time

import pytest
from pipelines import APPLE_CRASH, ERASED, EVENT, SEARCH, TOMBSTONE, piped, read_until


def test_whatever_has_come_in_goes_out_while_the_pipe_stays_open():
    with piped("--format=same", "-") as process:
        for report, ending in [
            (b"hi\n", b"hi\n"),
            *[(EVENT, b"}\n")] * 3,
            (TOMBSTONE + b"after\n", b"after\n"),
            (APPLE_CRASH.removesuffix(b"EOF\n") + b"more\n", b"more\n"),
            (b"(gdb) ", b"(gdb) "),
        ]:
            process.stdin.write(report)
            assert (ERASED in read_until(process, ending)) == (len(report) > 10)
        assert (process.communicate()[0], process.returncode) == (b"", 0)


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_a_result_does_not_wait_for_the_end_of_the_input(output_format):
    with piped("--format", output_format, "-") as process:
        for report in (TOMBSTONE, EVENT, TOMBSTONE):
            process.stdin.write(report)
            assert ERASED in read_until(process, b"\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("output_format", ["same", "text", "folded"])
def test_a_signal_loses_nothing_that_has_come_in(output_format, number):
    with piped("--format", output_format, "-") as process:
        process.stdin.write(TOMBSTONE + b"last words")
        while any(fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4))):
            time.sleep(0.005)
        os.killpg(process.pid, number)
        output = process.stdout.read()
        assert (ERASED in output, process.wait()) == (True, 128 + number)
        assert output.endswith(b"last words") == (output_format == "same")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2> >(:)"])
def test_a_closed_error_stream_costs_no_output(redirection):
    data = EVENT[:99] + b"\n" + EVENT * 500
    words = [sys.executable, "-m", "callsites", "backtrace", *SEARCH, "--format=same", "-"]
    shell = ["bash", "-c", f'"$@" {redirection}', "bash", *words]
    done = subprocess.run(shell, input=data, stdout=subprocess.PIPE)
    lines = done.stdout.splitlines()
    assert (done.returncode, len(lines), sum(ERASED in line for line in lines)) == (2, 501, 500)


@pytest.mark.parametrize("redirection", ["<&-", ">&- </dev/null"])
def test_a_closed_input_or_output_is_an_error(redirection):
    shell = ["bash", "-c", f'"$0" -m callsites backtrace - {redirection}', sys.executable]
    done = subprocess.run(shell, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_pipes_that_do_not_block():
    setup = "import os; os.set_blocking(0, False); os.set_blocking(1, False)"
    with piped("--format=same", "-", setup=setup) as process:
        assert process.communicate(b"text\n" * 200_000) == (b"text\n" * 200_000, b"")


def test_a_signal_ends_a_stream_that_is_being_grouped():
    with piped("-", job="group") as process:
        process.stdin.write(TOMBSTONE * 2)
        while any(fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4))):
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stdout.read()[:4], process.wait()) == (b"2 x ", 128 + signal.SIGINT)
