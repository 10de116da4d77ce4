"""The one exception that users are meant to see."""


class DetlintError(Exception):
    """Bad input. The message is one line that names the file and the cause; the exit code is 2."""
