"""The one error that users see without a traceback."""


class InputError(Exception):
    """Something the user gave is unusable. The message says what was found, why it is wrong and what to do."""
