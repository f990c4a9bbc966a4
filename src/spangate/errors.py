"""Errors that a user can act on."""


class SpangateError(Exception):
    """A problem with the input, the settings or the store. The message names the cause."""


class MalformedError(SpangateError):
    """The input cannot be read, and sending it again will not help."""


class TooLargeError(SpangateError):
    """The input is past a stated limit."""


class UnavailableError(SpangateError):
    """The work was not done, and may succeed if tried again."""


class NotFoundError(SpangateError):
    """The named thing does not exist."""


class ConflictError(SpangateError):
    """The request contradicts something that is already recorded."""


class UnauthenticatedError(SpangateError):
    """The caller gave no known token."""


class ForbiddenError(SpangateError):
    """The caller may not do this."""


class MixedAgesError(UnavailableError):
    """Some of the store's tables are older than the others, so no answer from it can be trusted."""
