"""The log's options, and where its lines go."""

from collections.abc import Callable

import click

from kubesched.cli.options import together


def _level(text: str) -> int:
    """`-v=4` reaches here as `=4`."""
    level = str(text).removeprefix("=")
    if not level.isdecimal():
        raise ValueError(f"{level!r} is not a level. Write a number, such as 4.")
    return int(level)


log_options = together(
    click.option(
        "-v",
        "--v",
        "verbosity",
        type=_level,
        default=0,
        metavar="N",
        help="Log level: 1 adds binds and preemptions, 2 failures, 4 the best scores, 10 all.",
    ),
    click.option(
        "--logging-format",
        type=click.Choice(["text", "json"]),
        default="text",
        help="Default: text.",
    ),
)


def set_up(
    verbosity: int = 0, logging_format: str = "text", *, daemon: bool = False
) -> Callable[[], None]:
    """Sends our log, and that of plugins and libraries, to standard error.

    A daemon's lines have klog's header, and it counts the repeats of an error. A command's have
    none, and unless it is verbose, it drops the repeats of an error or a warning. The function
    that comes back logs the counts that are still due.
    """
    import logging

    from kubesched.cli.logformat import RepeatFilter, StderrHandler
    from kubesched.framework import log

    handler = StderrHandler(logging_format, daemon=daemon)
    repeats = RepeatFilter(daemon=daemon)
    if daemon or not verbosity:
        handler.addFilter(repeats)
    root = logging.getLogger()
    # A plugin may have called `basicConfig`, and its handler would repeat each line unquoted.
    ours_or_basic = (StderrHandler, logging.StreamHandler)
    root.handlers = [each for each in root.handlers if type(each) not in ours_or_basic]
    root.addHandler(handler)
    # Libraries stay at this level, since their debug lines can hold credentials.
    root.setLevel(logging.INFO)
    logging.captureWarnings(True)
    log.set_verbosity(verbosity)
    return repeats.log_repeats
