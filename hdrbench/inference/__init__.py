"""Loading models and running them on scenes."""
