"""Backtraces from cores and minidumps, whose registers and memory settle more."""
