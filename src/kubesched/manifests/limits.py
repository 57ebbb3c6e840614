"""How much input is read. Each limit is far above what a real cluster holds."""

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


def size_text(size: int) -> str:
    return f"{size // MIB:,} MiB"
