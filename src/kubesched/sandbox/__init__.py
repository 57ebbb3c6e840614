"""A real Kubernetes control plane on loopback, for tests and for `kubesched sandbox`."""

from kubesched.sandbox.client import ApiError, Client, wait_until
from kubesched.sandbox.errors import SandboxError
from kubesched.sandbox.plane import ControlPlane
from kubesched.sandbox.processes import Process

__all__ = ["ApiError", "Client", "ControlPlane", "Process", "SandboxError", "wait_until"]
