"""One kind of crash a file. Each has `examine`, which gives a verdict only on evidence."""
