"""Estimating a camera's response curve and exposure ratios from the frames of a bracket."""
