"""A run on disk: its directory, settings, log and checkpoints."""
