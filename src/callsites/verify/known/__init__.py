"""Faults that toolchains are known to have, and that their users cannot mend."""
