"""State checks, run against the system of record."""
