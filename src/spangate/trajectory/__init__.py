"""Spans of any dialect in, runs and steps out."""
