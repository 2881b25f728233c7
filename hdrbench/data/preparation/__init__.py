"""Building prepared datasets from source files."""
