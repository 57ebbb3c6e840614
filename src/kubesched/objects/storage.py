"""Volumes, claims and the storage.k8s.io kinds."""

from kubesched.objects.base import Kind, Object, Struct


class Volume(Struct, frozen=True):
    name: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    KIND = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


class PersistentVolume(Object, frozen=True):
    KIND = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)


class StorageClass(Object, frozen=True):
    KIND = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
