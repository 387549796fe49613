"""Stops real programs at random, and scores backtraces against the tail calls that they made.

The truth comes from single-stepping beside a shadow stack, and owes nothing to DWARF or to
`callsites`. It needs Linux on x86-64, cores named `core`, and programs with one thread.
"""
