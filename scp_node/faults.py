"""Logging an error that nobody foresaw."""

import logging
from traceback import format_tb


def described(error: BaseException) -> str:
    """Its type and where it arose, but not its message, which can quote a header."""
    return f"{type(error).__name__} at\n{''.join(format_tb(error.__traceback__)).rstrip()}"


def log_fault(log: logging.Logger, what: str, error: Exception) -> str:
    """Returns a reason to store."""
    log.error("%s: %s", what, described(error))
    return f"unexpected {type(error).__name__}; see the log"
