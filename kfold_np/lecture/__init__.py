"""The worked examples of a lecture on baselines."""
