"""The stage between scoring and deciding: whether a green verdict would rest on what it claims to."""
