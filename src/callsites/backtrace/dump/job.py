"""One dump in, one backtrace out."""

from collections.abc import Mapping

from callsites.backtrace.dump.cause import WalkedThread, diagnosed
from callsites.backtrace.dump.details import WalkedFrames
from callsites.backtrace.dump.overlays import overlaid
from callsites.backtrace.gap.bridge import bridges_of
from callsites.backtrace.jit_names import name_walk
from callsites.backtrace.options import Options, Starts
from callsites.backtrace.threads import Rebuilder
from callsites.catalogue.modules import Catalogue, Found
from callsites.diagnosis.modules import lack_notices
from callsites.diagnosis.source_lines import with_source
from callsites.isa.abi import PC, Abi
from callsites.isa.protocol import instruction_set
from callsites.model import limits
from callsites.model.dump import Dump, DumpModule, DumpThread
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.report import Stack
from callsites.objects.base import ObjectFile
from callsites.process.address_space import AddressSpace
from callsites.process.memory import Process
from callsites.runtimes.finding import find_runtimes
from callsites.tailcall.linker import Member
from callsites.unwind.walker import Walker

_DT_DEBUG = 21


def rebuild_dump(dump: Dump, catalogue: Catalogue, options: Options, starts: Starts) -> Backtrace:
    return catalogue.answer(dump.is_remote, lambda: _rebuild(dump, catalogue, options, starts))


def _rebuild(dump: Dump, catalogue: Catalogue, options: Options, starts: Starts) -> Backtrace:
    isa = instruction_set(dump.arch)
    assert isa is not None
    found = [_find(entry, dump, catalogue) for entry in dump.modules]
    modules = [
        each.loaded_as(entry.module) for entry, each in zip(dump.modules, found, strict=True)
    ]
    process = Process(dump, AddressSpace(modules), isa.ABI)
    for thread in dump.threads:
        process.space.prefetch(thread.registers.get(PC, 0))
    runtimes, notices = find_runtimes(process, catalogue.finder)
    walker = Walker(process, runtimes)
    members = tuple(dict.fromkeys(each.member for each in found))
    bridges = bridges_of(catalogue.program(members, True), options)
    rebuilder = Rebuilder(process.space, bridges, options)
    walked = WalkedFrames(process, bridges, options)
    frames_left, results = limits.STACK_FRAMES, []
    for thread in _threads(process, walker, starts):
        frames, end = walker.walk_thread(thread, max(frames_left, 1))
        frames_left -= len(frames)
        stack = Stack(
            frames,
            thread.id,
            thread.name,
            thread.crashed,
            starts_at_pc=thread.starts_at_pc,
            end=end,
        )
        stack = name_walk(stack, dump, process.space, catalogue.finder)
        overlays = [each.overlay(stack, options.slots) for each in runtimes]
        places = rebuilder.place_physical(stack)
        merged, doubted = overlaid(walked.segments(places), overlays)
        shown = rebuilder.thread(stack, merged, doubted)._replace(
            signal=dump.fault.signal if thread.crashed else None,
            holds_gil=any(overlay.holds_gil for overlay in overlays),
        )
        results.append(WalkedThread(shown, merged, places))
    if catalogue.may_fetch and rebuilder.fetch_lacking(catalogue, [r.frames for r in results]):
        return _rebuild(dump, catalogue, options, starts)
    backtrace = diagnosed(dump.name, results, process, bridges, options.strings)
    if options.source_folders is not None:
        finder, folders = catalogue.finder, options.source_folders
        backtrace = with_source(backtrace, process.space, finder, folders, dump.is_remote)
    statuses = rebuilder.module_statuses()
    catalogue.survey(rebuilder.modules_with_frames())
    notices += dict.fromkeys(notice for runtime in runtimes for notice in runtime.notices)
    return backtrace._replace(
        notices=[*dump.notices, *notices, *rebuilder.notices(True), *lack_notices(statuses)],
        modules=tuple(statuses),
        command=dump.command if options.strings else None,
    )


def _threads(process: Process, walker: Walker, starts: Starts) -> list[DumpThread]:
    dump, threads = process.dump, []
    if starts.registers is not None:
        threads.append(DumpThread("registers", _numbered(starts.registers, process.abi, dump.name)))
    if starts.contexts:
        from callsites.runtimes.contexts import saved_context

        threads += [saved_context(process, walker, request) for request in starts.contexts]
    if starts.goroutines:
        from callsites.runtimes.go import goroutines

        return threads + goroutines(process)
    return threads or dump.threads


def _find(entry: DumpModule, dump: Dump, catalogue: Catalogue) -> Found:
    if entry.image is not None:
        return catalogue.find_in_memory(entry.module, entry.image)
    module = entry.module
    found = catalogue.find(module, entry.also_at)
    index = found.member.module
    if index is None or module.build_id or module.debug_id:
        return found
    main = index.binary.main
    if _was_loaded(main, module.load_address or 0, dump):
        return found
    notice = f"{module.name}: {main.path} was not used: it differs from what the dump holds"
    return Found(Member(module.name, None), (f"{notice}; add the right folder with -d",))


def _was_loaded(file: ObjectFile, start: int, dump: Dump) -> bool:
    """Without an id, the table for the loader is the best fingerprint that dumps keep."""
    dynamic = next((section for section in file.sections if section.name == ".dynamic"), None)
    if dynamic is None or dynamic.offset is None:
        return True
    bias, word = start - file.base_address, file.address_size

    def words(data: bytes) -> list[int]:
        return [int.from_bytes(data[at : at + word], "little") for at in range(0, len(data), word)]

    stored = words(file.read(dynamic.address, dynamic.size))
    loaded = words(dump.memory.read(dynamic.address + bias, dynamic.size))
    return all(
        after in (before, before + bias) or (position and stored[position - 1] == _DT_DEBUG)
        for position, (before, after) in enumerate(zip(stored, loaded, strict=False))
    )


def _numbered(registers: Mapping[str, int], abi: Abi, name: str) -> dict[int, int]:
    numbered = {}
    for register, value in registers.items():
        number = abi.number(register.lower())
        if number is None:
            remedy = f"use pc, sp, fp or one of {' '.join(abi.registers)}"
            raise InputError(name, f"its architecture has no register {register}", remedy)
        numbered[number] = value
    if PC not in numbered or abi.stack_pointer not in numbered:
        raise InputError(name, "a walk needs pc and sp", "give both with --registers")
    return numbered
