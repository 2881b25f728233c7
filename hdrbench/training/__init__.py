"""Training any network of the zoo on a prepared set."""
