"""/healthz, /livez and /readyz, in upstream's words, and the metrics of /metrics/slis."""

from collections.abc import Callable, Collection

from kubesched.framework import log
from kubesched.framework.metrics import Metrics

Check = Callable[[], str | None]
"""What is wrong, if anything. It is called from the endpoint's thread."""


class Health:
    def __init__(self, live: Check, ready: Check) -> None:
        alive: dict[str, Check] = {"ping": lambda: None, "scheduler-loop": live}
        self.checks = {"healthz": alive, "livez": alive, "readyz": {"sched-handler-sync": ready}}
        self.metrics = Metrics("kubernetes_")
        self._passing: dict[tuple[str, ...], float] = {}
        self.metrics.computed(
            "healthcheck", "Whether a check passed last time.", ["name", "type"], self._passing.copy
        )
        self._runs = self.metrics.counter(
            "healthchecks_total", "Runs of each check, by result.", ["name", "status", "type"]
        )

    def report(self, probe: str, *, verbose: bool, excluded: Collection[str]) -> tuple[bool, str]:
        """Whether all checks pass, and the text. Anyone may read it, so it gives no reasons."""
        checks, lines, passed = self.checks[probe], [], True
        for name in checks:
            if name in excluded:
                lines.append(f"[+]{name} excluded: ok")
            elif self.problem(probe, name) is None:
                lines.append(f"[+]{name} ok")
            else:
                lines.append(f"[-]{name} failed: reason withheld")
                passed = False
        if passed and not verbose:
            return True, "ok"
        if unknown := ",".join(f'"{each}"' for each in sorted({*excluded} - {*checks})):
            lines.append(f"warn: some health checks cannot be excluded: no matches for {unknown}")
        return passed, "\n".join([*lines, f"{probe} check {'passed' if passed else 'failed'}\n"])

    def problem(self, probe: str, name: str) -> str | None:
        problem = self.checks[probe][name]()
        self._passing[name, probe] = problem is None
        self._runs[name, "success" if problem is None else "error", probe].inc()
        if problem is not None:
            log.info("Health check failed", v=2, probe=probe, check=name, err=problem)
        return problem
