"""One dump in, one backtrace out."""

from collections.abc import Mapping

from callsites.backtrace.memo import Memo
from callsites.backtrace.options import Options
from callsites.backtrace.rebuilding import Rebuilder
from callsites.backtrace.store import Found, Store
from callsites.isa.abi import PC, Abi
from callsites.isa.protocol import instruction_set
from callsites.model import limits
from callsites.model.dump import Dump, DumpModule, DumpThread
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.report import Stack
from callsites.objects.base import ObjectFile
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.process.memory import Process
from callsites.tailcall.linking import Member
from callsites.unwind.walking import Walker

_DT_DEBUG = 21


def rebuild_dump(
    dump: Dump, store: Store, options: Options, registers: Mapping[str, int] | None = None
) -> Backtrace:
    """With `registers`, the one stack that starts from them, in place of the threads."""
    isa = instruction_set(dump.arch)
    assert isa is not None
    found = [_find(entry, dump, store) for entry in dump.modules]
    modules = [
        LoadedModule(entry.module, each.member.module, each.notices)
        for entry, each in zip(dump.modules, found, strict=True)
    ]
    process = Process(dump, AddressSpace(modules), isa.ABI)
    threads = dump.threads
    if registers is not None:
        threads = [DumpThread("registers", _numbered(registers, isa.ABI, dump.name))]
    for thread in threads:
        process.space.prefetch(thread.registers.get(PC, 0))

    members = tuple(dict.fromkeys(each.member for each in found))
    rebuilder = Rebuilder(process.space, store.bridges(members, True), options, Memo(), process)
    walker, frames_left, results = Walker(process), limits.STACK_FRAMES, []
    for thread in threads:
        frames, end = walker.walk(thread.registers, max(frames_left, 1))
        frames_left -= len(frames)
        results.append(
            rebuilder.thread(Stack(frames, thread.id, thread.name, thread.crashed, end=end))
        )
    if store.fetch(loaded.module for loaded in rebuilder.modules_with_frames()):
        return rebuild_dump(dump, store, options, registers)
    if results[0].crashed:
        results[0] = results[0]._replace(signal=dump.signal)
    return Backtrace(dump.name, results, [*dump.notices, *rebuilder.notices()])


def _find(entry: DumpModule, dump: Dump, store: Store) -> Found:
    if entry.image is not None:
        return store.find_in_memory(entry.module, entry.image)
    module = entry.module
    found = store.find(module, entry.also_at)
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
