"""One module's functions and calls, from its symbols, unwind tables, DWARF and code together."""
