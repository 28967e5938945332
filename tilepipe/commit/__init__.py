"""Stage encoded tiles, journal which of them count, and publish each output whole."""
