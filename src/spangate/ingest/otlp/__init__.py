"""OTLP requests and files in, Arrow tables out."""
