"""Reads a live cluster, for commands that only look. It sends nothing but GET."""

import os
from functools import partial
from typing import Self

from kubesched.apiclient import resources
from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.apiclient.resources import UNFINISHED_PODS, Forbidden, NotServed, list_objects
from kubesched.framework.api import ApiError, O
from kubesched.scheduler.offline_loop import OfflineLoop
from kubesched.scheduler.release import FoundVersion

__all__ = ["UNFINISHED_PODS", "ClusterReader", "Forbidden", "NotServed"]


class ClusterReader:
    """A context manager with blocking calls. It can be entered again.

    A bad kubeconfig raises `InputError`. Reads raise `Forbidden`, `NotServed`, or their base
    class `ApiError` for anything else.
    """

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
    ) -> None:
        self.credentials = Credentials(partial(find_target, kubeconfig, context), interactive=True)
        self.server = self.credentials.target.cluster.server
        self.namespace = self.credentials.target.namespace
        """The context's namespace, or "default"."""

    def __enter__(self) -> Self:
        self._client, self._loop = Client(self.credentials), OfflineLoop()
        self._wait = self._loop.run_until_complete
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._wait(self._client.close())

    def version(self) -> FoundVersion | None:
        return self._wait(resources.server_version(self._client))

    def get(self, cls: type[O], name: str, namespace: str = "") -> O | None:
        """Returns None if there is no such object."""
        kind = self._wait(resources.newest_served(self._client, cls.KIND))
        path = resources.object_path(kind, name, namespace or self.namespace)
        try:
            return resources.decode_one(cls, self._wait(self._client.request("GET", path)))
        except ApiError as error:
            if error.code == 404 and self._wait(resources.is_served(self._client, kind)):
                return None
            raise self._wait(resources.classified(self._client, kind, error)) from None

    def list_objects(
        self, cls: type[O], *, namespace: str = "", field_selector: str = ""
    ) -> list[O]:
        """An object that cannot be decoded is logged and left out."""
        found: list[O] = []
        kind = self._wait(resources.newest_served(self._client, cls.KIND))
        self._wait(list_objects(self._client, cls, kind, found.append, namespace, field_selector))
        return found
