"""Size, start and supervise worker processes."""
