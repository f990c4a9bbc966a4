"""The contract file: its keys, its errors and its rule kinds."""
