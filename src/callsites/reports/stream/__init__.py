"""Cutting an input into portions, whatever mixture of logs, JSON and envelopes it is."""
