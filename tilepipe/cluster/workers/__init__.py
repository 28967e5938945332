"""Worker processes: how many there are, how they start, and who restarts them."""
