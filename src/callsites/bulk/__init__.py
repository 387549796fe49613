"""Many inputs at once: listing them, sharing them among processes, and grouping their crashes."""
