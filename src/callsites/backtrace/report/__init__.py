"""Backtraces from reports, which have addresses but no memory."""
