"""The HTTP client of a running server. It is light, so that an agent can import it."""
