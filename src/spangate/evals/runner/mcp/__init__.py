"""Tools over MCP. `serving`, `upstream` and `fixture` load the slow `mcp` package, so import them only to use them."""
