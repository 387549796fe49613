"""CPython 3.11 to 3.14, from its memory alone, so that a stripped interpreter serves."""
