"""Judges, their calibration against labels, and the review queue that yields labels."""
