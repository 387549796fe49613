"""Which runtimes a process holds."""

from importlib import import_module

from callsites.debugfiles.finder import FileFinder
from callsites.model.errors import DamagedDataError
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process
from callsites.runtimes.protocol import Runtime

# The plug-in, how its modules' names start, and a symbol that marks a program which embeds it.
_PLUG_INS = (
    ("cpython.frames", ("libpython3", "python3"), "_PyRuntime"),
    ("dotnet.frames", ("libcoreclr.so",), "DotNetRuntimeContractDescriptor"),
)


def find_runtimes(process: Process, finder: FileFinder) -> tuple[list[Runtime], list[str]]:
    """The runtimes in a process, and notices about those whose frames cannot be read."""
    runtimes, notices = [], []
    for plug_in, names, symbol in _PLUG_INS:
        modules = process.space.modules
        named = [module for module in modules if module.name.startswith(names)]
        defining = (m for m in [*named, *modules[:1]] if _exports(m, symbol))
        module = next(defining, None) or next((m for m in named if m.name.startswith("lib")), None)
        try:
            if module is not None and module.index is not None:
                runtime = import_module(f"callsites.runtimes.{plug_in}").RUNTIME
                runtimes.append(runtime(process, module, finder))
        except DamagedDataError as error:
            notices.append(
                f"{module.name if module else ''}: {error}, so only native frames are shown"
            )
    return runtimes, notices


def _exports(module: LoadedModule, symbol: str) -> bool:
    return module.index is not None and module.index.binary.main.address_of(symbol) is not None
