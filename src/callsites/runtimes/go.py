"""Go's parked goroutines. Their layout changes with each release, so it is taken from DWARF."""

from callsites.dwarf import constants as dw
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.units import Entry
from callsites.isa.abi import PC
from callsites.model import limits
from callsites.model.dump import DumpThread
from callsites.model.errors import DamagedDataError, InputError
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process

_STATES = {1: "runnable", 3: "syscall", 4: "waiting", 9: "preempted"}
_BEING_SCANNED = 0x1000


def goroutines(process: Process) -> list[DumpThread]:
    """Those that are running are on threads, and their saved registers are stale."""
    name = process.dump.name
    module = next((m for m in process.space.modules if _holds_go(m)), None)
    if module is None or module.index is None:
        raise InputError(name, "it holds no Go program", "add the program's folder with -d")
    listed, dwarf = process.address_of("runtime.allgs", [module]), module.index.binary.dwarf
    if listed is None or dwarf is None:
        raise InputError(
            name, f"{module.name} has no symbols or no DWARF", "link without -s and -w"
        )
    try:
        g, saved = _fields(dwarf, "runtime.g"), _fields(dwarf, "runtime.gobuf")
        first, count = process.word(listed), process.word(listed + process.abi.word)
        if count > limits.RUNTIME_THREADS:
            raise DamagedDataError(f"it claims {count:,} goroutines, over the limit")
        addresses = [process.word(first + n * process.abi.word) for n in range(count)]
        found = [_goroutine(process, address, g, saved) for address in addresses]
    except (DamagedDataError, KeyError) as error:
        cause = f"its goroutines cannot be read: {error}"
        raise InputError(name, cause, "make a whole core, with GOTRACEBACK=crash") from error
    return sorted((each for each in found if each), key=lambda thread: int(thread.id))


def _holds_go(module: LoadedModule) -> bool:
    languages = module.index.conventions.languages if module.index else []
    return any(conventions.language == "go" for _, conventions in languages)


def _fields(dwarf: DebugInfo, name: str) -> dict[str, int]:
    for unit in reversed(dwarf.all_units()):  # The linker writes all types last.
        for entry in unit.root().children():
            if entry.tag == dw.TAG_structure_type and entry.string(dw.AT_name) == name:
                return dict(map(_field, entry.children()))
    raise DamagedDataError(f"its DWARF lacks {name}")


def _field(member: Entry) -> tuple[str, int]:
    return member.string(dw.AT_name) or "", member.number(dw.AT_data_member_location) or 0


def _goroutine(
    process: Process, address: int, g: dict[str, int], saved: dict[str, int]
) -> DumpThread | None:
    abi = process.abi
    state = _STATES.get(process.word(address + g["atomicstatus"], 4) & ~_BEING_SCANNED)
    if state is None:
        return None
    places = {PC: "pc", abi.stack_pointer: "sp", abi.frame_pointer: "bp", abi.link_register: "lr"}
    registers = {
        number: process.word(address + g["sched"] + saved[field])
        for number, field in places.items()
        if number is not None and field in saved
    }
    if state == "syscall":
        registers = {
            n: process.word(address + g[f"syscall{places[n]}"]) for n in (PC, abi.stack_pointer)
        }
    module, pc = process.space.locate(registers[PC])
    is_new = bool(module and module.index and module.index.follows_no_call(module.to_file(pc)))
    return DumpThread(
        process.word(address + g["goid"], 8), registers, f"goroutine, {state}", False, is_new
    )
