"""A frame that a debugger shows on its own, when it stops or the user selects one, is no thread.

LLDB shows a newly selected thread in the background, so its heading and its frame may stand
between any two lines that the next command prints.
"""

from itertools import zip_longest

from callsites.reports.text.listing import ListedRow, Listing


def rejoin_interrupted(listings: list[Listing]) -> list[Listing]:
    """Gives a stack back the rows that were printed after such a frame."""
    selected = {line.number for each in listings for line in each.lines if _is_selected(line)}
    for earlier, listing, following in zip_longest(listings, listings[1:], listings[2:]):
        if not (listing and listing.lines and _shows_selection(listing, selected)):
            continue
        if listing.follows_prompt:  # The stack before it was whole.
            continue
        # The rows after it seem to be its own if their numbers are higher, or else a new stack.
        is_own = bool(listing.lines[1:]) or following is None or _stands_apart(following)
        holder, start = (listing, 1) if is_own else (following, 0)
        strays = holder.lines[start:]
        if strays and strays[0].number == (earlier.last_number or 0) + 1:
            earlier.lines += strays
            del holder.lines[start:]
    return [each for each in listings if each.lines]


def mark_single_frames(listings: list[Listing], is_thread_known: bool) -> None:
    """Marks the stack of each such frame as a copy."""
    has_headings = is_thread_known or any(each.has_heading for each in listings)
    tops = {(each.stack.id, each.lines[0].row) for each in listings if each.lines[1:]}
    for listing, following in zip_longest(listings, listings[1:]):
        first = listing.lines[0]
        if len(listing.lines) == 1:
            is_repeated = following is not None and following.lines[0].row == first.row
            is_other_thread = has_headings and (
                following is not None and following.stack.id != listing.stack.id
            )
            is_announced = listing.is_announcement or (listing.stack.id, first.row) in tops
            if is_announced or first.number or (is_repeated and not is_other_thread):
                listing.stack = listing.stack._replace(is_copy=True)


def doubt_headless(listings: list[Listing]) -> None:
    """`thread apply all -q` prints no headings, so several stacks may seem to be one thread's."""
    crashed = [each for each in listings if each.stack.crashed and each.lines[0].number == 0]
    longest = max(map(_functions, crashed), key=len, default=[])
    if all(_functions(each) == longest[: len(each.lines)] for each in crashed):
        return
    for listing in crashed:
        if not listing.has_heading:
            listing.disown()


def _functions(listing: Listing) -> list[str | None]:
    return [line.row.source.function for line in listing.lines]


def _stands_apart(listing: Listing) -> bool:
    return listing.has_heading or listing.follows_prompt or listing.lines[0].row.opens_stack


def _is_selected(line: ListedRow) -> bool:
    return line.prefix.rstrip().endswith("*")


def _shows_selection(listing: Listing, selected: set[int | None]) -> bool:
    """In a thread's whole stack, the selected frame has a star. Shown alone, it has none."""
    first = listing.lines[0]
    return listing.is_of_selected_thread and first.number in selected and not _is_selected(first)
