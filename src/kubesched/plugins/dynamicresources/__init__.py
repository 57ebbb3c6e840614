"""DynamicResources: allocates the devices that a pod's ResourceClaims ask for."""
