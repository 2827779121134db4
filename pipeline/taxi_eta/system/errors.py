"""Errors that the user can correct. Commands print them as one line, without a traceback."""


class TaxiEtaError(Exception):
    """Base class. The message states the cause and, if there is one, the fix."""


class BadFile(TaxiEtaError, ValueError):
    """An input or output file, or a frame, is invalid as a whole. A bad row does not raise."""


class BadBundle(TaxiEtaError):
    """A bundle is missing, corrupt or from a newer release."""


class BadQuestion(TaxiEtaError, ValueError):
    """A location is unknown or ambiguous, or a time or an option is invalid."""
