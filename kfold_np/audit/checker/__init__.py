"""Checking an advantage estimator or a loss for bias, by enumerating batches of small problems."""
