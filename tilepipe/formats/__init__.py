"""Output formats: how each encodes its tiles, lays out its files and reads them back."""
