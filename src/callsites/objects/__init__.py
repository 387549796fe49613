"""ELF and Mach-O files behind one interface."""
