"""A running Linux process, read as if it were a dump."""
