"""A dump of the kernel's memory. drgn reads it and walks its stacks."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, BinaryIO

from callsites.catalogue.modules import Catalogue
from callsites.kernel.finding import paths_for
from callsites.model.errors import InputError
from callsites.model.report import Report, Stack
from callsites.reports.text.kernel_fault import hung_task, kernel_fault

if TYPE_CHECKING:
    import drgn

_FINDER = "callsites"


def read_report(name: str, file: BinaryIO | None, catalogue: Catalogue) -> Report:
    """The stack of every task, and the fault that the kernel's log announces last."""
    if find_spec("drgn") is None:
        remedy = "install it with `pip install 'callsites[kernel]'`"
        raise InputError(name, "it is a kernel's dump, and drgn is needed to read that", remedy)
    if file is None:
        cause = "a kernel's dump is read only from a plain file"
        raise InputError(name, cause, "unpack it, and give its path")
    import drgn

    try:
        program = _opened(file)
        catalogue.answer(False, lambda: _load_files(name, program, catalogue))
        return _report(name, program)
    except (drgn.FaultError, LookupError, ValueError, NotImplementedError) as error:
        remedy = "write it again; under qemu, use `-device vmcoreinfo` and load qemu_fw_cfg"
        raise InputError(name, f"drgn cannot read it: {error}", remedy) from error


def _opened(file: BinaryIO) -> "drgn.Program":
    import drgn

    logging.getLogger("drgn").setLevel(logging.ERROR)  # Our notices say which files are missing.
    program = drgn.Program()
    try:
        program.set_core_dump(f"/proc/self/fd/{file.fileno()}")  # It must not share our position.
    except Exception as error:  # Those of libkdumpfile have no class of their own.
        raise ValueError(error) from error
    if not program.flags & drgn.ProgramFlags.IS_LINUX_KERNEL:
        raise ValueError("it has no VMCOREINFO")
    return program


def _load_files(name: str, program: "drgn.Program", catalogue: Catalogue) -> None:
    """Gives drgn the files that we would use. Its own search may go to the network."""
    import drgn
    from drgn.helpers.linux.kallsyms import load_module_kallsyms

    from callsites.kernel.drgn_traces import as_module, release_of

    release, image = release_of(program), program.main_module("kernel", create=True)

    def find(modules: Sequence[drgn.Module]) -> None:
        for module in modules:
            wanted = as_module(module)
            paths = paths_for(wanted, release, image.debug_file_path, catalogue)
            for path in filter(catalogue.finder.may_try, paths):
                if module.wants_debug_file():
                    module.try_file(path)

    program.register_debug_info_finder(_FINDER, find)
    program.set_enabled_debug_info_finders([_FINDER])
    with suppress(drgn.MissingDebugInfoError):
        program.load_debug_info(default=True)
    if image.wants_debug_file():
        cause = f"the vmlinux of release {release} was not found, with its debug information"
        raise InputError(name, cause, "install the kernel's debug package, or add it with -d")
    # The modules whose files are missing still have their symbols in memory.
    program.register_symbol_finder(_FINDER, load_module_kallsyms(program), enable_index=-1)


def _report(name: str, program: "drgn.Program") -> Report:
    import drgn
    from drgn.helpers.linux.pid import for_each_task
    from drgn.helpers.linux.printk import get_dmesg

    from callsites.kernel.drgn_traces import Rows

    fault = kernel_fault(get_dmesg(program).decode(errors="replace"))
    cpu = program["panic_cpu"].counter.value_()
    crashed = None if cpu < 0 else program.crashed_thread().object
    tasks = list(for_each_task(program))
    if crashed is not None:  # The watchdog's task panics for the one that hangs.
        hung = hung_task(fault)
        crashed = next((task for task in tasks if int(task.pid) == hung), crashed)
        tasks = [crashed, *(task for task in tasks if task != crashed)]
    rows, stacks, unwalked = Rows(program), list[Stack](), 0
    for task in tasks:
        try:
            stack = rows.stack(program.stack_trace(task))
        except (drgn.FaultError, ValueError):  # It has exited, or its registers were not saved.
            unwalked += 1
            continue
        task_name = task.comm.string_().decode(errors="replace")
        stacks.append(stack._replace(id=int(task.pid), name=task_name, crashed=task is crashed))
    notices = (f"{name}: drgn could not walk the stacks of {unwalked} tasks",) if unwalked else ()
    report = rows.report(name, stacks)._replace(notices=notices)
    return report._replace(fault=fault) if stacks and stacks[0].crashed else report
