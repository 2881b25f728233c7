"""Planning and executing the jobs of a run."""
