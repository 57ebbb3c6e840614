"""Public: claims, volumes, storage classes and the CSI kinds, with their parts."""

from kubesched.objects.storage import *  # noqa: F403
