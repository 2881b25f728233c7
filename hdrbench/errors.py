"""Errors in the user's input. The command line prints them without a traceback and exits with status 2."""


class InputError(ValueError):
    """A file, name or option is invalid. The message names it and gives the cause."""


class TooSmallError(InputError):
    """An image is smaller than a metric's filters."""
