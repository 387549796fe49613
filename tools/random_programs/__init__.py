"""Holds `callsites` to the truth on random C and C++ programs that crash.

A seed gives a toolchain (`toolchains`) and a program (`generating`, `source`). The program's
argument steers it along one of several routes to a crash. What ran is known twice over, and never
from `callsites`:

- In the source, the route gives each function, line and argument (`routes`). The program's own
  log must confirm them.
- In the machine, a trace of every instruction gives the return addresses, and the functions that
  jumps erased (`running`, `stacks`).

`pairing` joins the two, and `corpus` keeps the result beside the crash's core and reports.
`reading` gives those to `callsites`, and `judging` compares its answer.
"""
