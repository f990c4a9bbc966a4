"""What a contract's gates cost in tasks, worked out before any run."""
