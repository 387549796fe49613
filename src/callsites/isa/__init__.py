"""Machine code, from bytes to facts.

Each instruction set has a compiled scanner, which finds only boundaries and branches and is fast
enough for whole binaries, and a module that asks capstone what single instructions mean.
"""
