"""The resource.k8s.io kinds: devices, their classes and the claims on them."""

from kubesched.objects.base import Kind, Object


class ResourceClaim(Object, frozen=True):
    KIND = Kind("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
