"""The page at /tilepipe and our Prometheus metrics: a client feeds a board on the scheduler."""
