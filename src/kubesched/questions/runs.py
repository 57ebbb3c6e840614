"""Starts the simulations that a question needs, and notes what their plugins cannot read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol

from kubesched.explain.scorelog import score_logs
from kubesched.framework import unchecked
from kubesched.manifests.allow_list import fields_read, named, part
from kubesched.objects import Object, omitted
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import Config
from kubesched.simulate.simulation import Simulation

if TYPE_CHECKING:
    from kubesched.live.extender import ExtenderConnections


class WorkerError(RuntimeError):
    """A worker died or failed, so there is no answer."""

    @classmethod
    def of(cls, why: str) -> "WorkerError":
        return cls(
            f"a worker failed ({why}). If it died, it may have run out of memory, or a plugin may "
            "have crashed it. Try fewer --jobs."
        )


class Follower(Protocol):
    """Shows that a run is moving."""

    def following(self, simulation: Simulation, label: str) -> AbstractContextManager[None]: ...


@contextmanager
def simulating(
    config: Config,
    seed: int,
    progress: Follower | None = None,
    label: str = "",
    *,
    timing: bool = False,
) -> Iterator[Simulation]:
    connections = extender_connections(config)
    with (
        reporting_omitted_reads(),
        Simulation(
            config, seed=seed, transport=connections, observers=score_logs(), timing=timing
        ) as simulation,
    ):
        following = nullcontext() if progress is None else progress.following(simulation, label)
        try:
            with short_pauses(), following:
                yield simulation
        finally:
            if connections is not None:
                simulation.complete(connections.aclose())


def kinds_watched(*configs: Config) -> list[type[Object]]:
    """Plugins must be set up to learn these."""
    kinds = []
    for config in configs:
        with simulating(config, 0) as simulation:
            kinds += simulation.scheduler.kinds
    return list(dict.fromkeys(kinds))


def extender_connections(config: Config) -> "ExtenderConnections | None":
    """Their HTTP library takes a tenth of a second to import, and is seldom needed."""
    if not config.document.extenders:
        return None
    from kubesched.live.extender import ExtenderConnections

    return ExtenderConnections()


@contextmanager
def reporting_omitted_reads() -> Iterator[None]:
    token = omitted.listener.set(_Reporter())
    try:
        yield
    finally:
        omitted.listener.reset(token)


class _Reporter:
    def annotation(self, key: str) -> None:
        unchecked.add(
            "annotations",
            f"A plugin reads the annotation {key}, whose value the snapshot left out.",
            f"Take the snapshot with --keep-annotations {key}, or with a plugin that has the key "
            "in reads_annotations.",
        )

    def field(self, cls: type[Object], mark: str, path: tuple[str, ...]) -> None:
        kept = fields_read(cls), named(mark.partition(" ")[2])
        if all(part(fields, path) is None for fields in kept):
            name = ".".join((cls.KIND.name, *path))
            detail = f"A plugin reads {name}, which the snapshot does not keep."
            fix = f"Add {name} to the plugin's reads_fields, and take the snapshot with the plugin."
            unchecked.add("fields", detail, fix, kind=cls.KIND.name)
