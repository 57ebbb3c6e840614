"""A real Kubernetes control plane on loopback, for tests and for `kubesched sandbox`."""

from kubesched.framework.api import ApiError
from kubesched.sandbox.client import BlockingClient
from kubesched.sandbox.errors import SandboxError
from kubesched.sandbox.plane import ControlPlane
from kubesched.sandbox.polling import wait_until
from kubesched.sandbox.processes import Process

__all__ = ["ApiError", "BlockingClient", "ControlPlane", "Process", "SandboxError", "wait_until"]
