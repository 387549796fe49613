"""Why a process crashed or hangs, which frame is to blame, and the signature of the bug."""
