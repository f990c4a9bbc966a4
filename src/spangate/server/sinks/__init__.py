"""Sends verdicts on to the tools where a team reads its traces."""
