"""The Linux kernel, as a plug-in: its files, the ways that it patches itself, and its traces."""
