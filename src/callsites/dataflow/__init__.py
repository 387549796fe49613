"""What registers and stack slots hold at each instruction of a function."""
