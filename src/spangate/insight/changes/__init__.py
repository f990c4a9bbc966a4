"""What a release does differently from its baseline, found from the steps of their runs."""
