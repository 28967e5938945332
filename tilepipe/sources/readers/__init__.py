"""There is one reader here for each kind of source file."""
