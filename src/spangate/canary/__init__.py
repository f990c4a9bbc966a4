"""Canaries and standing monitors: hold, promote or abort a release from its live runs."""
