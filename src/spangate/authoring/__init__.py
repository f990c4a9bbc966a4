"""Tools for those who write contracts: check, test, draft and explain them."""
