"""Walking a stack: one loop, which knows an architecture only through its `Abi`."""
