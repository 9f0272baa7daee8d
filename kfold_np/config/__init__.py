"""The hyperparameters and other settings of a run: their defaults, presets and validation."""
