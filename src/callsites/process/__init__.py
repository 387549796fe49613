"""One crashed process: its modules where they were loaded, and its memory."""
