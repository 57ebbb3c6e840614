"""Public: resource claims, resource slices and device classes, with their parts."""

from kubesched.objects.devices import *  # noqa: F403
