"""Stacks that are printed a frame a line, one format to a file, and the logs around them."""
