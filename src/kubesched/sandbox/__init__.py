"""A real Kubernetes control plane on loopback, for tests and for `kubesched sandbox`."""

from kubesched.framework.api import ApiError
from kubesched.sandbox.processes import SandboxError, wait_until

__all__ = ["ApiError", "SandboxError", "wait_until"]
