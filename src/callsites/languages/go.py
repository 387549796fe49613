"""Go, as its internal ABI and its runtime's source describe it."""

from callsites.languages.conventions import Conventions
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.objects.base import ObjectFile

_ARGUMENTS = {"x86_64": (0, 3, 2, 5, 4, 8, 9, 10, 11), "arm64": tuple(range(16))}
_ALL_BUT_THE_STACK_POINTER = {"x86_64": {*range(16)} - {7}, "arm64": {*range(31)}}


def conventions(file: ObjectFile) -> tuple[AddressRange, Conventions]:
    """With cgo, C lies outside the two markers. Without symbols, all of it counts as Go."""
    start, end = file.address_of("runtime.text"), file.address_of("runtime.etext")
    return (start or 0, end or ADDRESS_SPACE_END), Conventions(
        language="go",
        scratch=frozenset(_ALL_BUT_THE_STACK_POINTER.get(file.arch, ())),
        arguments=_ARGUMENTS.get(file.arch, ()),
        hides_addresses=True,  # Method tables hold offsets from the start of the text.
        interrupters=("runtime.sigpanic", "runtime.asyncPreempt.abi0", "runtime.debugCallV2"),
        outermost=(
            *("runtime.goexit.abi0", "runtime.rt0_go", "runtime.rt0_go.abi0"),
            *("runtime.mstart.abi0", "runtime.mcall", "runtime.morestack.abi0"),
        ),
        planted=("runtime.goexit.abi0",),
        switchers=("runtime.systemstack.abi0",),
    )
