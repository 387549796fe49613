"""Finding a module's binary and debug files, and never the wrong ones."""
