"""This package holds the web page of `tilepipe serve`, and its server."""
