"""The scheduler's metrics, under upstream's names, labels and buckets.

Series are plain numbers, since the library's locked ones would take a tenth of a pod's time.
Only one thread writes to a series; any may read. The library comes in to render them.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import TYPE_CHECKING, Any, NamedTuple

from kubesched.framework import log

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

Samples = Callable[[], Mapping[tuple[str, ...], float]]
_NewSeries = Callable[[], "Counter | Histogram"]

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


@dataclass(slots=True, eq=False)
class Counter:
    value: float = 0

    def inc(self, amount: float = 1) -> None:
        self.value += amount


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: list[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, amount: float) -> None:
        self.counts[bisect_left(self.bounds, amount)] += 1
        self.sum += amount


class Family(dict[Any, Any]):
    """A metric's series by label value, or by tuple of them."""

    def __init__(self, labels: Sequence[str], new_series: _NewSeries):
        self._labels = labels
        self._new_series = new_series
        self._by_values: dict[tuple[str, ...], Counter | Histogram] = {}
        if not labels:
            self._by_values[()] = new_series()

    def __missing__(self, key: object) -> Any:
        values = tuple(map(str, key if isinstance(key, tuple) else (key,)))
        if len(values) != len(self._labels):
            raise ValueError(f"{key!r} is not one value for each of the labels {self._labels}")
        series = self[key] = self._by_values.setdefault(values, self._new_series())
        return series

    def read(self) -> Mapping[tuple[str, ...], Counter | Histogram]:
        return self._by_values.copy()


class _Declared(NamedTuple):
    type: str
    help: str
    labels: Sequence[str]
    read: Callable[[], Mapping[tuple[str, ...], float | Counter | Histogram]]


class Metrics:
    """Names get the prefix. Asking twice for a counter or a histogram gives the same one."""

    def __init__(self, prefix: str = "scheduler_") -> None:
        self._prefix = prefix
        self._families: dict[str, Family] = {}
        self._declared: dict[str, _Declared] = {}

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Family:
        return self._family(name, "counter", help, labels, Counter)

    def histogram(
        self,
        name: str,
        help: str,
        labels: Sequence[str] = (),
        *,
        buckets: tuple[float, float, int] | list[float],
    ) -> Family:
        """`buckets` is a tuple of the first bound, the factor from one to the next and their
        number; or a list of the bounds."""
        if isinstance(buckets, tuple):
            start, factor, count = buckets
            # Multiply step by step: the rounding then gives the same `le` labels as upstream's.
            buckets = list(accumulate([factor] * (count - 1), mul, initial=start))
        return self._family(name, "histogram", help, labels, lambda: Histogram(sorted(buckets)))

    def computed(self, name: str, help: str, labels: Sequence[str], read: Samples) -> None:
        """A gauge, or a counter if the name ends in `_total`, that costs nothing until it is
        scraped. `read` is called from another thread than the scheduler's."""
        type = "counter" if name.endswith("_total") else "gauge"
        self._declare(name, _Declared(type, help, labels, read))

    @cached_property
    def registry(self) -> "CollectorRegistry":
        from prometheus_client import CollectorRegistry

        registry = CollectorRegistry()
        registry.register(self)
        return registry

    def exposition(self) -> str:
        """Everything, in the Prometheus text format."""
        from prometheus_client import generate_latest

        return generate_latest(self.registry).decode()

    def collect(self) -> "Iterator[Metric]":
        """As upstream's, a metric is left out until it has a series."""
        for name, declared in sorted(self._declared.copy().items()):
            try:
                metric = _rendered(self._prefix + name, declared)
            except Exception as error:
                log.error("Cannot read a metric", exception=error, metric=self._prefix + name)
                continue
            if metric.samples:
                yield metric

    def _family(
        self, name: str, type: str, help: str, labels: Sequence[str], new_series: _NewSeries
    ) -> Family:
        if name not in self._families or self._declared[name].type != type:
            family = Family(labels, new_series)
            self._declare(name, _Declared(type, help, labels, family.read))
            self._families[name] = family
        return self._families[name]

    def _declare(self, name: str, declared: _Declared) -> None:
        if name in self._declared:
            raise ValueError(f"there is a metric named {name!r} already")
        for each in (name, *declared.labels):
            if not _NAME.fullmatch(each):
                raise ValueError(f"{each!r} cannot name a metric or label; use a-z, 0-9 and _")
        self._declared[name] = declared


def _rendered(name: str, declared: _Declared) -> "Metric":
    from prometheus_client import Metric

    is_counter = declared.type == "counter"
    name = name.removesuffix("_total") if is_counter else name
    metric = Metric(name, declared.help, declared.type)
    for values, series in sorted(declared.read().items()):
        labels = dict(zip(declared.labels, map(str, values), strict=True))
        if isinstance(series, Histogram):
            _add_histogram(metric, labels, series)
        else:
            value = series.value if isinstance(series, Counter) else series
            metric.add_sample(f"{name}_total" if is_counter else name, labels, float(value))
    return metric


def _add_histogram(metric: "Metric", labels: dict[str, str], series: Histogram) -> None:
    from prometheus_client.utils import floatToGoString

    total = 0
    for bound, count in zip([*series.bounds, math.inf], series.counts.copy(), strict=True):
        total += count
        # Go writes 1 where the library writes 1.0, and dashboards match on the text.
        le = floatToGoString(bound).removesuffix(".0")  # type: ignore[no-untyped-call]
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": le}, total)
    metric.add_sample(f"{metric.name}_sum", labels, series.sum)
    metric.add_sample(f"{metric.name}_count", labels, total)
