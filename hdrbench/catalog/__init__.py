"""Cards that describe datasets, models and protocols, their lookup by name, and the files that they point to."""
