"""Hold this version to what each release made and offered. Each has a folder here, by its commit.

Only the public surface is used, so these tests outlive any move of the modules. A release's folder
is never edited: `python -m tests.release.record FOLDER` makes one for the next.
"""
