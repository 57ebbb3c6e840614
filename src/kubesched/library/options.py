"""The keywords that the questions share, checked and brought into one form."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

from kubesched.framework import unchecked
from kubesched.library.sources import ClusterSource
from kubesched.manifests.sources import Given
from kubesched.objects import Features, InputError, Object
from kubesched.objects.duration import parse_duration
from kubesched.questions.changes import Changes
from kubesched.questions.configuration import DocumentSource, PluginSource, read_config
from kubesched.questions.gate import Gate
from kubesched.questions.warnings import collecting_warnings
from kubesched.report.figures import duration
from kubesched.report.progress import Progress
from kubesched.scheduler.config import Config
from kubesched.scheduler.release import Gates, ReleaseOptions
from kubesched.scheduler.strict import suggestion

Texts = str | Iterable[str]

_MOST_JOBS = 1024


class Options(TypedDict, total=False):
    """Each is the option of the same name. One that repeats takes a value or a list."""

    plugin: PluginSource | Iterable[PluginSource]
    emulated_version: str
    feature_gates: Gates
    seed: int
    precise_requeue: bool
    drain: Texts
    fail: Texts
    add_nodes: Mapping[Any, int] | Iterable[tuple[Given, int]] | Texts
    scale: Mapping[str, int | str] | Iterable[tuple[str, int | str]] | Texts
    rollout: Texts
    autoscale: Literal["current", "min", "max"]
    cronjobs: bool
    settle: bool
    allow_unchecked: Texts
    progress: bool | Literal["auto"]
    """A line on standard error. With "auto", only on a terminal and after a second."""


class Notices(NamedTuple):
    warnings: list[str]
    found: unchecked.UncheckedEntries
    tried: list[str]


@contextmanager
def collecting() -> Iterator[Notices]:
    """What is warned of, or noted as unchecked, while one question is answered."""
    with collecting_warnings() as warnings, unchecked.collecting() as found:
        yield Notices(warnings, found, [])


class Settings:
    """What one call of a question was given. Make it while `collecting`, since it may warn."""

    def __init__(
        self,
        notices: Notices,
        method: Callable[..., object],
        options: Options,
        cluster: ClusterSource,
        config: Any,
        scenario: DocumentSource | None = None,
        until: float | str | None = None,
        allow_unexpanded: bool = False,
        jobs: int | None = None,
    ) -> None:
        for name in options.keys() - Options.__annotations__:
            own = inspect.signature(method).parameters.values()
            known = [each.name for each in own if each.default is not each.empty]
            fix = suggestion(name, [*known, *Options.__annotations__])
            raise TypeError(f"{method.__name__}() has no keyword {name!r}. {fix}")
        scaled = _assignments(options.get("scale"), "--scale", "[+-]?", "deployment/web=10")
        texts([name for name, _ in scaled], "scale")
        added = _assignments(options.get("add_nodes", ()), "--add-nodes", "", "worker-1=3")
        self.changes = Changes(
            drain=texts(options.get("drain"), "drain"),
            fail=texts(options.get("fail"), "fail"),
            add_nodes=tuple((shape, int(number)) for shape, number in added),
            scale=tuple(scaled),
            rollout=texts(options.get("rollout"), "rollout"),
            autoscale=options.get("autoscale") or "current",
            cronjobs=bool(options.get("cronjobs")),
            settle=bool(options.get("settle")),
            scenario=scenario,
            until=seconds(until, "--until"),
        )
        self._notices, self.given_config = notices, config
        self.paths: Sequence[str] = ()
        """Of the input, once it has been read."""
        self.jobs = None if jobs is None else whole_number(jobs, "--jobs", 1, _MOST_JOBS)
        self.plugins = listed(options.get("plugin"))
        self.seed = whole_number(options.get("seed", 0), "--seed")
        self.gate = Gate(allow_unexpanded, texts(options.get("allow_unchecked"), "allow_unchecked"))
        shown = options.get("progress", False)
        is_shown = sys.stderr.isatty() if shown == "auto" else shown
        self.progress = Progress(at_once=shown != "auto") if is_shown else None
        self._precise = bool(options.get("precise_requeue", True))
        release = ReleaseOptions.read(options.get("emulated_version"), options.get("feature_gates"))
        self.features = release.features(cluster.version())

    def config(
        self, source: DocumentSource | None, plugins: Iterable[PluginSource], flush: object = None
    ) -> Config:
        longest_wait = seconds(flush, "--pod-max-in-unschedulable-pods-duration")
        config = read_config(source, plugins, precise_requeue=self._precise, features=self.features)
        return config.flushing_after(longest_wait)

    def basis(self, anew: bool = False) -> tuple[Notices, Gate, Features]:
        """What every result starts with. `tried` has the input, the release and the options."""
        configs = list(filter(None, listed(self.given_config)))
        given = {"config": configs, "plugin": self.plugins, **vars(self.changes)}
        given |= {"from_scratch": anew, "seed": self.seed or None}
        said = [", ".join(self.paths), f"Kubernetes {self.features.release}"]
        said += ["default configuration"] * (not given["config"])
        for option, value in given.items():
            values = () if value is False or value == "current" else listed(value)
            said += (f"--{option.replace('_', '-')} {_as_given(v)}".rstrip() for v in values)
        return self._notices._replace(tried=said), self.gate, self.features

    def writer(self, path: object, option: str, *inputs: object) -> Callable[[str], None] | None:
        """The path is checked before the run, so that a long one is not lost to a mistyped path."""
        if path is None:
            return None
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{option}: give the path of a file to write, not {path!r:.60}.")
        file = Path(path)
        if os.path.isdir(file):
            raise InputError(f"{option}: {str(file)!r} is a directory. Name a file.")
        if not os.path.isdir(file.parent):
            raise InputError(f"{option}: there is no folder {str(file.parent)!r}. Create it first.")
        given = *listed(self.given_config), *self.plugins
        for each in (*inputs, *self.paths, *given, self.changes.scenario):
            if isinstance(each, str | os.PathLike) and Path(each).resolve() == file.resolve():
                raise InputError(f"{option} would overwrite the input {file}. Name another file.")
        return partial(_write, file)


def _as_given(value: object) -> str:
    if isinstance(value, tuple):
        return "=".join(map(_as_given, value))
    if isinstance(value, type | Mapping | Object):
        return str(getattr(value, "name", "(from Python)"))
    return duration(value) if isinstance(value, float) else "" if value is True else str(value)


def listed(value: Any) -> list[Any]:
    """One value, several, or None, as a list."""
    if value is None:
        return []
    is_one = isinstance(value, str | bytes | Mapping | Object) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def whole_number(value: object, option: str, least: int | None = None, most: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"{option}: give a whole number, not {value!r:.60}.")
    if least is not None and not least <= int(value) <= most:
        raise InputError(f"{option}: the limit is from {least:,} to {most:,}, and {value} is not.")
    return int(value)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another.") from error


def texts(value: object, keyword: str) -> tuple[str, ...]:
    given = tuple(listed(value))
    for each in given:
        if not isinstance(each, str):
            raise InputError(f"{keyword}: give a string or a list of them, not {each!r:.60}.")
    return given


def flattened(names: Iterable[object]) -> list[str]:
    return [each for name in names for each in texts(name, "explain")]


def _assignments(value: Any, option: str, sign: str, example: str) -> list[tuple[Any, str]]:
    """From a mapping, pairs or "THING=NUMBER". Only a string can have a sign."""
    pairs = []
    for each in value.items() if isinstance(value, Mapping) else listed(value):
        match each.rpartition("=")[::2] if isinstance(each, str) else each:
            case (thing, str(number)) if thing and re.fullmatch(f"{sign}[0-9]{{1,9}}", number):
                pairs.append((thing, number))
            case (thing, Integral() as number) if int(number) >= 0:
                pairs.append((thing, str(int(number))))
            case (thing, number) if not isinstance(each, str):
                fix = ' A change is a string, such as "-2".' * bool(sign)
                raise InputError(f"{option}: give a whole number from 0, not {number!r:.60}.{fix}")
            case _:
                fix = f"Write, say, {example}."
                raise InputError(f"{option}: {each!r:.80} lacks its =NUMBER. {fix}")
    return pairs


def seconds(given: object, option: str) -> float | None:
    if given is None:
        return None
    try:
        return float(given) if isinstance(given, Real) else parse_duration(str(given))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from error
