"""The page of `tilepipe serve`, and its server."""
