"""Stage encoded tiles, record the committed ones in a journal, and publish outputs atomically."""
