"""Starts the simulations that a question needs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol

from kubesched.explain.scorelog import score_logs
from kubesched.objects import Object
from kubesched.questions.omitted import reporting_omitted_reads
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import Config
from kubesched.simulate.simulation import Simulation

if TYPE_CHECKING:
    from kubesched.live.extender import ExtenderConnections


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
    if not config.extenders:
        return None
    from kubesched.live.extender import ExtenderConnections

    return ExtenderConnections()
