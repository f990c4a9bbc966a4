"""Release decisions."""
