"""What runs in a debugger's own Python. It needs only that debugger and the standard library."""
