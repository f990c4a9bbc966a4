"""The HTTP routes, apart from the web pages."""
