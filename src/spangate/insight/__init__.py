"""What the stored runs say before any contract is applied."""
