"""Estimators' bias and variance: exact on small MDPs, or measured at a trained policy."""
