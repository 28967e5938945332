"""The version stands here, so that no module must import the top package to learn it."""

__version__ = "0.2.0"
