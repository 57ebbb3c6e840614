"""The four plugins that look at a pod's volumes."""

from kubesched.plugins.volumes.binding import VolumeBinding
from kubesched.plugins.volumes.limits import NodeVolumeLimits
from kubesched.plugins.volumes.restrictions import VolumeRestrictions
from kubesched.plugins.volumes.zone import VolumeZone

__all__ = ["NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
