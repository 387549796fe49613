"""Crashed processes on disk, one format to a file."""
