"""Crash reports, one format to a file."""
