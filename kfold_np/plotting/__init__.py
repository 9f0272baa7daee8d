"""Figures drawn from arrays and titles. This package computes no results."""
