"""`callsites backtrace --pid`: the stacks of a running process."""

import argparse

from callsites.cli import common
from callsites.cli.backtrace_tasks import BacktraceWork
from callsites.cli.output import Output
from callsites.live.procfs import foreign_root
from callsites.model.errors import InputError, as_input_error


def settle_options(arguments: argparse.Namespace) -> None:
    """Refuses those that make no sense for a process, and looks for its files where it does."""
    if arguments.inputs or arguments.output_dir is not None:
        raise InputError("--pid", "it stands alone", "give no inputs and no --output-dir with it")
    if arguments.annotate or arguments.format == "same":
        raise InputError("--pid", "frames cannot be written into a process", "use text or json")
    arguments.sysroot = arguments.sysroot or foreign_root(arguments.pid)


def show_process(pid: int, work: BacktraceWork) -> int:
    """Gives the exit status."""
    starts = work.request.starts
    try:
        backtrace = work.session().backtrace_process(
            pid, registers=starts.registers, contexts=starts.contexts, goroutines=starts.goroutines
        )
        outcome = work.success(backtrace, b"")
    except Exception as error:
        outcome = work.failure(as_input_error(f"process {pid}", error), b"")
    output = Output(None, work.format)
    output.write(outcome.output.lstrip(b"\n"))
    output.finish()
    for kind, message in outcome.messages:
        common.tell(kind, message)
    work.finish()
    return outcome.status
