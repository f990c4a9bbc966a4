"""Other tools that do part of spangate's job, each in the virtual environment that `make peers` gives it."""
