"""The OTLP receiver, the HTTP API and the background work of `spangate serve`."""
