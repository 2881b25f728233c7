"""Array primitives with one interface for NumPy and torch."""
