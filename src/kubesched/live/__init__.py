"""The edge to a real cluster: `run`, and the reads of `explain` and `snapshot`."""
