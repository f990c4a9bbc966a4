"""What `rules init` reports."""

from typing_extensions import TypedDict


class Draft(TypedDict):
    # The contract, with its comments.
    yaml: str
