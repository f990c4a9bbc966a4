"""The live server's flow, from acknowledged spans to decided canaries."""
