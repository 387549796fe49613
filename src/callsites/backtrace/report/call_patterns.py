"""Places a module from addresses that have no names, by where all of them would follow calls."""

from callsites.backtrace.code_points import code_point, shortest_instruction
from callsites.index.module import ModuleIndex
from callsites.model import limits
from callsites.model.addresses import FileAddress
from callsites.process.address_space import LoadedModule

_PAGE = 4096
_BYTES_PER_CALL = 30  # In code that is full of calls.
_MOST_CHANCE_OF_ERROR = 1 / 1000


def starts_where_calls_fit(module: LoadedModule, addresses: list[int]) -> list[int]:
    """Where the module may have started, if the sorted addresses are those of its calling frames.

    None is given if they are so few that another build might fit them by chance.
    """
    index = module.index
    if index is None or not addresses:
        return []
    lowest, span = addresses[0], addresses[-1] - addresses[0]
    ranges = index.binary.code_ranges
    last = max((end for _, end in ranges), default=0)
    places = [
        place
        for start, end in ranges
        for place in range(start + (lowest - start) % _PAGE, min(end, last - span) + 1, _PAGE)
    ]
    chance = (shortest_instruction(index) / _BYTES_PER_CALL) ** len(addresses)
    if index.binary.main.position_dependent:
        places = [place for place in places if place == lowest]
    elif len(places) * chance > _MOST_CHANCE_OF_ERROR:
        return []
    if len(places) > limits.NAMELESS_PAGES:
        return []
    return [
        module.start_if(FileAddress(place), lowest)
        for place in places
        for step in (0, 1)  # Some tools step back by one byte.
        if all(_follows_call(index, place + address - lowest + step) for address in addresses)
    ]


def _follows_call(index: ModuleIndex, address: int) -> bool:
    return code_point(index, FileAddress(address), False, False, False).follows_call()
