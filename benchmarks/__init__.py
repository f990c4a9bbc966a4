"""Run with `make bench`, or `python -m benchmarks NAME...`. docs/benchmarks.md gives the method."""
