"""Run the trials of a scenario set, audit them, and gate."""
