"""What every stage shares: the clock, SQL connections, YAML, validation messages, and JSON and CSV output."""
