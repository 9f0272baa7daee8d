"""Operating-system services, parsing and formatting that do not depend on the algorithm."""
