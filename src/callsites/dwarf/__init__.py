"""DWARF 2 to 5 and call frame information, from bytes to facts. It knows no container.

Reading is lazy in stages: a file's unit headers, then one unit's outline (where its functions
and call sites are), then the attributes of the few entries that a question touches.
"""
