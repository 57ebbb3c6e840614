"""DynamicResources: allocates the devices that a pod's ResourceClaims ask for."""

from kubesched.plugins.dynamicresources.plugin import DynamicResources

__all__ = ["DynamicResources"]
