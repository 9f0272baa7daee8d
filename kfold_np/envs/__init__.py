"""Gymnasium environments: creation, validation, spaces and stepping."""
