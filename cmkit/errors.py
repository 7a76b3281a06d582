"""Errors that are meant for the user's eyes."""


class CmkitError(Exception):
    """Bad input or set-up. The message names the cause and the place; no traceback is shown."""


class TooLittleDataError(CmkitError):
    """Learning needs more healthy rows than it was given."""
