"""The options that `simulate`, `capacity` and `compare` share, and what they mean."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import logs, options
from kubesched.cli.output import warn

if TYPE_CHECKING:
    from kubesched.manifests import Manifests
    from kubesched.objects import Object
    from kubesched.questions.question import Question
    from kubesched.report.progress import Progress
    from kubesched.scheduler.config import Config
    from kubesched.simulate.scenario import Scenario
    from kubesched.simulate.shapes import Shape
    from kubesched.simulate.simulation import Simulation

Flags = dict[str, Any]


class _NameAndNumber(click.ParamType):  # type: ignore[type-arg]
    """THING=NUMBER."""

    name = "assignment"

    def __init__(self, sign: str, example: str) -> None:
        self._syntax, self._example = re.compile(rf"(.+)=({sign}[0-9]{{1,9}})"), example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if (match := self._syntax.fullmatch(value)) is None:
            self.fail(f"{value!r} lacks its =NUMBER. Write, say, {self._example}.", param, ctx)
        return match[1], match[2]


class OutputFile(click.ParamType):  # type: ignore[type-arg]
    """Checked before the run, so that a long one is not lost to a mistyped path."""

    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(click.Path(dir_okay=False, writable=True).convert(value, param, ctx))  # type: ignore[arg-type]
        if not path.parent.is_dir():
            self.fail(f"there is no folder {str(path.parent)!r}. Create it first.", param, ctx)
        return path


common_options = options.together(
    options.file_options(required=True),
    click.option(
        "--drain",
        "drains",
        metavar="NODES",
        multiple=True,
        help="Drain nodes: names with commas between, or a selector such as pool=batch. Repeats.",
    ),
    click.option(
        "--add-nodes",
        "additions",
        type=_NameAndNumber("", "worker-1=3"),
        metavar="SHAPE=N",
        multiple=True,
        help="Add N nodes like SHAPE: a node's name, or a file with one Node. Repeats.",
    ),
    click.option(
        "--scale",
        "scalings",
        type=_NameAndNumber("[+-]?", "deployment/web=10"),
        metavar="WORKLOAD=N",
        multiple=True,
        help="Set replicas, as in deployment/web=10 or deployment/web=+2. Repeats.",
    ),
    options.seed_option,
    options.precise_requeue_option,
    options.output_option,
    logs.log_options,
)
time_options = options.together(
    click.option("--scenario", metavar="FILE", help="Play a Scenario: what happens, and when."),
    click.option(
        "--until", type=options.Duration(), help="Stop at this virtual time, such as 30s."
    ),
)
report_option = click.option(
    "--report", type=OutputFile(), metavar="FILE", help="Also write a report as one HTML file."
)


def set_up(flags: Flags) -> "Progress":
    from kubesched.report.progress import Progress

    logs.set_up(flags["verbosity"], flags["logging_format"])
    return Progress()


@contextmanager
def simulating(
    config: "Config", seed: int, progress: "Progress", label: str, *, timing: bool = False
) -> Iterator["Simulation"]:
    from kubesched.explain.scorelog import score_logs
    from kubesched.scheduler.collector import short_pauses
    from kubesched.simulate.simulation import Simulation

    connections = None
    if config.extenders:
        from kubesched.live.extender import ExtenderConnections

        connections = ExtenderConnections()
    with Simulation(
        config, seed=seed, transport=connections, observers=score_logs(), timing=timing
    ) as simulation:
        try:
            with short_pauses(), progress.following(simulation, label):
                yield simulation
        finally:
            if connections is not None:
                simulation.complete(connections.close())


def simulating_again(
    config: "Config", seed: int, progress: "Progress", label: str
) -> "AbstractContextManager[Simulation]":
    """For one run of many. First frees the last run, which `short_pauses` would keep in memory."""
    gc.collect()
    return simulating(config, seed, progress, label)


def read_question_for(
    flags: Flags, configs: "Sequence[Config]", progress: "Progress"
) -> "Question":
    """Reads the kinds that any config watches. Its plugins must be built to learn those."""
    from kubesched.scheduler.collector import short_pauses

    kinds = []
    for config in configs:
        with simulating(config, 0, progress, "") as simulation:
            kinds += simulation.scheduler.kinds
    with short_pauses():
        return read_question(flags, configs[0], list(dict.fromkeys(kinds)))


def read_question(flags: Flags, config: "Config", kinds: "Sequence[type[Object]]") -> "Question":
    from kubesched.objects import InputError, Node
    from kubesched.questions.question import Question, Scaling, find_workload, scaling
    from kubesched.simulate import scenario as scenarios
    from kubesched.simulate.shapes import MAX_ADDED_NODES

    namespace, until = flags["namespace"], flags.get("until")
    if until is not None and until > scenarios.MAX_SECONDS:
        raise InputError("--until: goes past the limit of a year. Use a shorter time.")
    if sum(int(number) for _, number in flags["additions"]) > MAX_ADDED_NODES:
        raise InputError(f"--add-nodes: the limit is {MAX_ADDED_NODES:,} nodes. Add fewer.")
    _check_outputs(flags)
    manifests = options.read_manifests(
        flags["paths"], namespace, flags["extended_resource_toleration"], config, kinds
    )
    scenario = flags.get("scenario") and _read_scenario(flags["scenario"], namespace, kinds)
    if manifests.skipped[scenarios.KIND] and not scenario:
        warn("a Scenario among the files is not played. Give it with --scenario.")
    additions = [
        (read_shape(shape, manifests, "--add-nodes"), int(number))
        for shape, number in flags["additions"]
    ]
    if not (additions or flags.get("shape") or (scenario and scenario.applies(Node))):
        manifests.require_nodes()
    scalings: list[Scaling] = []
    for name, amount in flags["scalings"]:
        workload = find_workload(manifests, name, namespace, "--scale")
        scalings.append(scaling(workload, amount, f"--scale {name}", scalings))
    return Question(manifests, additions, scalings, flags["drains"], scenario or None, until)


def read_shape(text: str, manifests: "Manifests", option: str) -> "Shape":
    from kubesched.manifests import load
    from kubesched.objects import InputError, Node
    from kubesched.simulate.shapes import Shape

    nodes = [obj for obj in manifests.objects if isinstance(obj, Node) and obj.name == text]
    if not nodes:
        if not Path(text).exists():
            raise InputError(
                f"{option}: {text!r} is neither a node of the input nor a file. "
                "Name a node to copy, or a file that holds one Node."
            )
        manifests = load([text])
        nodes = [obj for obj in manifests.objects if isinstance(obj, Node)]
        if len(nodes) != 1:
            raise InputError(f"{text}: it holds {len(nodes)} nodes. Give a file with one Node.")
        # The warnings about a dumped node would be about its missing pods.
        for warning in manifests.warnings if manifests.is_new(nodes[0]) else ():
            warn(warning)
    return Shape.of(nodes[0], manifests.objects)


def write_file(path: Path, text: str) -> None:
    from kubesched.objects import InputError

    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another.") from error


def _check_outputs(flags: Flags) -> None:
    configs = flags.get("config_files") or [flags.get("config_file")]
    given = filter(
        None, (*flags["paths"], *flags["plugin_sources"], *configs, flags.get("scenario"))
    )
    inputs = {Path(each).resolve() for each in given}
    for option in ("report", "metrics"):
        if (path := flags.get(option)) and path.resolve() in inputs:
            raise click.UsageError(
                f"--{option} would overwrite the input {path}. Name another file."
            )


def _read_scenario(path: str, namespace: str | None, kinds: "Sequence[type[Object]]") -> "Scenario":
    from kubesched.manifests import read_documents
    from kubesched.objects import InputError
    from kubesched.simulate.scenario import parse_scenario

    documents = read_documents(path)
    if len(documents) != 1:
        raise InputError(
            f"{path}: it holds {len(documents)} documents. Give a file with one Scenario."
        )
    scenario = parse_scenario(documents[0], path, namespace=namespace or "default", kinds=kinds)
    for warning in (*scenario.warnings, *scenario.unexpanded):
        warn(str(warning))
    return scenario
