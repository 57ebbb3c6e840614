"""How much input is read. Each limit is far above what a real cluster holds."""

import re
from itertools import accumulate

from kubesched.manifests.raw_values import Unreadable
from kubesched.objects import InputError

MIB = 2**20

MAX_FILE_BYTES = 8192 * MIB
"""One file, after gunzip."""
MAX_GZIP_RATIO = 500
"""Checked once a file has grown past `MAX_OBJECT_BYTES`. Real dumps shrink 10 to 100 times."""
MAX_OBJECT_BYTES = 16 * MIB
"""One object. An API server takes 3 MiB."""
MAX_DOCUMENT_BYTES = 64 * MIB
"""One document that is read whole, such as a scenario."""
MAX_ALIAS_BYTES = 128 * MIB
"""What the YAML aliases of one file stand for, in all."""
MAX_DEPTH = 200
MAX_OBJECTS = 1_000_000
MAX_REPLICAS = 500_000
"""The pods that workloads ask for, each and in all."""
MAX_REPLICA_BYTES = 4096 * MIB
"""What those pods would take up as JSON."""
MAX_COPIES = 20_000
"""The workloads that one pod set of a rule makes."""

_NOT_BRACKETS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[^"\[\]{}]++')


def size_text(size: int) -> str:
    return f"{size // MIB:,} MiB"


def check_pods(pods: int, size: int, place: str) -> None:
    """Replacements count too, so that no input keeps a simulation making pods for ever."""
    if pods > MAX_REPLICAS or size > MAX_REPLICA_BYTES:
        raise InputError(
            f"{place}: brings the pods that the simulation makes past the limit of "
            f"{MAX_REPLICAS:,}, or of {size_text(MAX_REPLICA_BYTES)}. "
            "Ask for fewer replicas, completions or copies."
        )


class PastLimit(Unreadable):
    """The text is past a limit, whichever format it is in."""


def too_large(line: int, limit: int) -> PastLimit:
    return PastLimit(
        line,
        f"what starts here is larger than the limit of {size_text(limit)} for one "
        "object. Check that the file holds Kubernetes objects, and split or remove this one.",
    )


def too_deep(line: int) -> PastLimit:
    return PastLimit(line, f"is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


def check_depth(data: bytes, line: int) -> None:
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
        if max(accumulate(steps), default=0) > MAX_DEPTH:
            raise too_deep(line)
