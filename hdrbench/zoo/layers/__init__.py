"""Plain torch layers that several networks share."""
