"""Explain a job to people, with a summary of its plan and pictures of its plan and output."""
