"""The audit of call-site information against the standard and the machine code."""
