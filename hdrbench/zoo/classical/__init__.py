"""Methods without trained weights."""
