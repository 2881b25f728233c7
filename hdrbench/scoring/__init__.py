"""Protocols: the steps from a prediction to its scores."""
