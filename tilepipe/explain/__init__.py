"""Explain a job to people: what it will do, and pictures of its plan and its output."""
