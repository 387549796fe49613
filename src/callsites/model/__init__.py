"""The vocabulary that every layer shares: addresses, reports, frames, errors and limits."""
