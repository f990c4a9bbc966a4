"""Requests and files in, redacted Arrow tables out."""
