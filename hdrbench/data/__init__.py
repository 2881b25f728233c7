"""Scenes and datasets: reading, calibrating, simulating and preparing them."""
