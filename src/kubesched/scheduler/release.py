"""Chooses the release to decide as, from `--emulated-version`, `--feature-gates` and a cluster."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from kubesched.framework import log
from kubesched.objects import Features, InputError
from kubesched.objects.features import DEFAULT_RELEASE, RELEASES, nearest_release, release_numbers

Gates = Mapping[str, bool] | str | Iterable[str]
"""By name, or as `--feature-gates` takes them."""


class FoundVersion(NamedTuple):
    text: str
    origin: str
    """Such as "the API server's version"."""


@dataclass(frozen=True)
class ReleaseOptions:
    emulated: str | None = None
    gates: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def read(cls, emulated_version: str | None, feature_gates: Gates | None) -> Self:
        """Both may name kube-scheduler's component, as in `kube=1.33` and `kube:Name=true`."""
        if isinstance(release := emulated_version, str):
            release = release.removeprefix("kube=")
        if release is not None and not (isinstance(release, str) and release_numbers(release)):
            raise InputError(
                f'--emulated-version: give a release as text, such as "{RELEASES[-1]}", '
                f"not {release!r:.60}."
            )
        if isinstance(feature_gates, Mapping):
            feature_gates = [f"{name}={value}" for name, value in feature_gates.items()]
        elif isinstance(feature_gates, str) or not isinstance(feature_gates, Iterable | None):
            feature_gates = [str(feature_gates)]
        gates = {}
        for setting in ",".join(map(str, feature_gates or ())).replace(" ", "").split(","):
            name, _, value = setting.rpartition(":")[2].partition("=")
            if value.lower() in ("true", "false"):
                gates[name] = value.lower() == "true"
            elif setting:
                raise InputError(f"--feature-gates: write {name}=true or {name}=false.")
        return cls(release, gates)

    def features(self, found: FoundVersion | None = None) -> Features:
        """`found` is the cluster's own version, if that is known."""
        if self.emulated is not None:
            found = FoundVersion(self.emulated, "given by --emulated-version")
        if found is None or (numbers := release_numbers(found.text)) is None:
            return Features.of(DEFAULT_RELEASE, self.gates)
        release, origin = nearest_release(numbers), found.origin
        if release_numbers(release) != numbers:
            origin = f"the nearest to {found.text}, {origin}"
            log.warning(
                f"kubesched knows Kubernetes {RELEASES[0]} to {RELEASES[-1]}, so it decides as "
                f"{release} does. That is {origin}."
            )
        return replace(Features.of(release, self.gates), origin=origin)
