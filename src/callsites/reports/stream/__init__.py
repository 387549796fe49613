"""Cutting an input into its pieces, whatever mixture of logs, JSON and envelopes it is."""
