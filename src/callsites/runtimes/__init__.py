"""Stacks that a language runtime or a library keeps: managed frames, and suspended contexts."""
