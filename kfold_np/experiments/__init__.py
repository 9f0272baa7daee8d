"""Sweeps over grids of settings, and reports that compare their conditions."""
