"""The error for a file that is not as it was written, and what to do about it."""

from spangate.errors import UnavailableError

# These can be made again from the others.
DERIVED = ("runs", "steps", "findings", "scores")
REBUILD = "run: spangate store rebuild"
RESTORE = "restore it from a backup; nothing else in the store can replace it"


class DamagedError(UnavailableError):
    """`file` is a path within the folder at `location`."""

    def __init__(self, location: str, file: str, problem: str, fix: str) -> None:
        super().__init__(location, file, problem, fix)
        self.location, self.file, self.problem, self.fix = location, file, problem, fix

    def __str__(self) -> str:
        return f"{self.location}/{self.file} is damaged: {self.problem}. To fix it, {self.fix}"


def cause_of(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
