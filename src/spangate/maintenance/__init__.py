"""Looking after a store: its size and integrity, rebuilding, retention, sampling and erasure."""
