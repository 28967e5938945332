"""Serve the page at /tilepipe and our Prometheus metrics, from events that clients send."""
