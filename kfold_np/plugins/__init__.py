"""Baselines, step rules and advantage functions, adapted to the protocols of `core`."""
