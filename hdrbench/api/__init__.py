"""The functions that `import hdrbench` exposes for its commands."""
