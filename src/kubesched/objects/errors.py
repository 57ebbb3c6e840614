"""The error for input that the user can fix."""


class InputError(Exception):
    """Bad input. The message names the file, the object, the field and the fix."""
