"""Keeping names as text. They come from strangers' files, and may hold any character."""


def printable(text: str, kept: str = "") -> str:
    """The text with an escape for each character that is not plainly visible, other than `kept`.

    So a name cannot move the cursor, start a line, or reverse the direction of what follows it.
    """
    if text.isprintable():
        return text
    return "".join(
        letter if letter.isprintable() or letter in kept else ascii(letter)[1:-1] for letter in text
    )
