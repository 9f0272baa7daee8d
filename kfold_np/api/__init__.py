"""The Python interface to one run: train, resume, load and evaluate."""
