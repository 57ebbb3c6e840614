"""The scheduler's metrics, under upstream's names, labels and buckets.

Series are plain numbers, since the library's locked ones would take a tenth of a pod's time.
Only one thread writes to a series; any may read. The library comes in to render them.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import TYPE_CHECKING, Any

from kubesched.framework import log

if TYPE_CHECKING:
    from prometheus_client import Metric

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


@dataclass(slots=True, eq=False)
class Counter:
    value: float = 0

    def inc(self, amount: float = 1) -> None:
        self.value += amount


@dataclass(slots=True, eq=False)
class Histogram:
    bounds: list[float]
    counts: list[int]
    sum: float = 0.0

    def observe(self, amount: float) -> None:
        self.counts[bisect_left(self.bounds, amount)] += 1
        self.sum += amount


@dataclass(eq=False)
class Family(dict[Any, Any]):
    """A metric's series by label value, or by tuple of them."""

    type: str
    help: str
    labels: Sequence[str]
    bounds: list[float] | None = None
    compute: Callable[[], Mapping[Any, float]] | None = None

    def __missing__(self, key: object) -> Any:
        if len(values := _label_values(key)) != len(self.labels):
            raise ValueError(f"{key!r} is not one value for each of the labels {self.labels}")
        bounds = self.bounds
        new = Counter() if bounds is None else Histogram(bounds, [0] * (len(bounds) + 1))
        series = self[key] = self.setdefault(values, new)
        return series


class Metrics:
    """Names get the prefix. Asking twice for a counter or a histogram gives the same one."""

    def __init__(self, prefix: str = "scheduler_") -> None:
        self._prefix = prefix
        self._families: dict[str, Family] = {}

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Family:
        return self._declare(name, Family("counter", help, labels))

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
        return self._declare(name, Family("histogram", help, labels, sorted(buckets)))

    def computed(
        self, name: str, help: str, labels: Sequence[str], read: Callable[[], Mapping[Any, float]]
    ) -> None:
        """A gauge that costs nothing until it is scraped. `read` is called from another thread
        than the scheduler's, and its keys are those of a `Family`."""
        self._declare(name, Family("gauge", help, labels, compute=read))

    def exposition(self) -> str:
        """Everything, in the Prometheus text format."""
        from prometheus_client import generate_latest

        return generate_latest(self).decode()

    def collect(self) -> "Iterator[Metric]":
        """As upstream's, a metric is left out until it has a series."""
        for name, family in sorted(self._families.copy().items()):
            try:
                metric = _rendered(self._prefix + name, family)
            except Exception as error:
                log.error("Cannot read a metric", exception=error, metric=self._prefix + name)
                continue
            if metric.samples:
                yield metric

    def _declare(self, name: str, family: Family) -> Family:
        if (known := self._families.get(name)) is not None:
            if known.type != family.type or known.compute:
                raise ValueError(f"there is a metric named {name!r} already")
            return known
        for each in (name, *family.labels):
            if not _NAME.fullmatch(each):
                raise ValueError(f"{each!r} cannot name a metric or label; use a-z, 0-9 and _")
        if not family.labels:
            family.__missing__(())
        self._families[name] = family
        return family


def _label_values(key: object) -> tuple[str, ...]:
    return tuple(map(str, key if isinstance(key, tuple) else (key,)))


def _rendered(name: str, family: Family) -> "Metric":
    from prometheus_client import Metric
    from prometheus_client.utils import floatToGoString

    name = name.removesuffix("_total") if family.type == "counter" else name
    metric = Metric(name, family.help, family.type)
    by_key = family.compute() if family.compute else family.copy()
    for values, series in sorted({_label_values(key): by_key[key] for key in by_key}.items()):
        labels = dict(zip(family.labels, values, strict=True))
        if isinstance(series, Counter):
            metric.add_sample(f"{name}_total", labels, float(series.value))
        elif isinstance(series, Histogram):
            totals = list(accumulate(series.counts.copy()))
            for bound, total in zip([*series.bounds, math.inf], totals, strict=True):
                # Go writes 1 where the library writes 1.0, and dashboards match on the text.
                le = floatToGoString(bound).removesuffix(".0")  # type: ignore[no-untyped-call]
                metric.add_sample(f"{name}_bucket", labels | {"le": le}, total)
            metric.add_sample(f"{name}_sum", labels, series.sum)
            metric.add_sample(f"{name}_count", labels, totals[-1])
        else:
            metric.add_sample(name, labels, float(series))
    return metric
