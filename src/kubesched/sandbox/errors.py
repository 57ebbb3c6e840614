"""The error that the sandbox raises when it cannot run."""


class SandboxError(Exception):
    """The control plane could not be installed or started; the message says what to do."""

    def __init__(self, message: str, *, is_bad_input: bool = False) -> None:
        super().__init__(message)
        self.is_bad_input = is_bad_input
