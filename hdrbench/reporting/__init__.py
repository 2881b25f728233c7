"""Leaderboards as Markdown, CSV, LaTeX, a comparison figure and a web page."""
