"""Stored scores, and the leaderboards and statistics computed from them."""
