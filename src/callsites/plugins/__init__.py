"""Shows our frames in the `bt` of GDB and of LLDB."""
