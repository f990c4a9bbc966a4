"""Release and canary decisions."""
