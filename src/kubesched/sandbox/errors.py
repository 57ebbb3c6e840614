"""The error that the sandbox raises when it cannot run."""


class SandboxError(Exception):
    """The control plane could not be installed or started; the message says what to do."""
