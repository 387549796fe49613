"""What stands between two physical frames: erased functions, or a gap that stays open."""
