"""The resource.k8s.io kinds: devices, their classes and the claims on them."""
