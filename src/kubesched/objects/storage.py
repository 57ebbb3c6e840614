"""Volumes, claims and the storage.k8s.io kinds."""

from kubesched.objects.base import Struct


class Volume(Struct, frozen=True):
    name: str = ""
