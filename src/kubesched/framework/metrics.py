"""The scheduler's metrics, under upstream's names, labels and buckets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Samples = Callable[[], Mapping[tuple[str, ...], float]]


def exponential_buckets(start: float, factor: float, count: int) -> list[float]:
    # Multiply step by step: the rounding then gives the same `le` labels as upstream's.
    buckets = [start]
    while len(buckets) < count:
        buckets.append(buckets[-1] * factor)
    return buckets


class Family(dict[Any, Any]):
    """A metric's series by label value, or by tuple of them; cheaper than `labels()`."""

    def __init__(self, metric: Counter | Histogram) -> None:
        self._metric = metric

    def __missing__(self, labels: str | tuple[str, ...]) -> Any:
        values = (labels,) if isinstance(labels, str) else labels
        series = self[labels] = self._metric.labels(*values) if values else self._metric
        return series


class _Computed(Collector):
    """A metric that is worked out when it is scraped, and costs nothing until then."""

    def __init__(
        self, family: Callable[[], GaugeMetricFamily | CounterMetricFamily], read: Samples
    ):
        self._family = family
        self._read = read

    def collect(self) -> Iterable[Metric]:
        family = self._family()
        for labels, value in self._read().items():
            family.add_metric(labels, value)
        return [family]


class Metrics:
    """Names get the prefix `scheduler_`. Asking twice for a name gives the same metric."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._families: dict[str, Family] = {}

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Family:
        if name not in self._families:
            metric = Counter(f"scheduler_{name}", help, labels, registry=self.registry)
            self._families[name] = Family(metric)
        return self._families[name]

    def histogram(
        self, name: str, help: str, labels: Sequence[str] = (), *, buckets: tuple[float, float, int]
    ) -> Family:
        """`buckets` is the first bound, the factor from one to the next, and their number."""
        if name not in self._families:
            bounds = exponential_buckets(*buckets)
            metric = Histogram(
                f"scheduler_{name}", help, labels, registry=self.registry, buckets=bounds
            )
            self._families[name] = Family(metric)
        return self._families[name]

    def computed(self, name: str, help: str, labels: Sequence[str], read: Samples) -> None:
        """A gauge, or a counter if the name ends in `_total`."""
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        self.registry.register(
            _Computed(lambda: family(f"scheduler_{name}", help, labels=labels), read)
        )

    def exposition(self) -> str:
        """Everything, in the Prometheus text format."""
        return generate_latest(self.registry).decode()
