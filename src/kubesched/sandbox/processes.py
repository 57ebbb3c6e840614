"""Child processes that do not outlive their parent.

All children join the process group of a small watchdog, which reads a pipe that only the
parent holds open. However the parent ends, SIGKILL included, the pipe closes, and the watchdog
kills the group and removes the working folder. A group of their own also keeps the terminal's
Ctrl-C from the children, so that the parent can stop them in order.
"""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from kubesched.objects import InputError

T = TypeVar("T")

_WATCHDOG = """
import os, shutil, signal, sys, time
sys.stdin.buffer.read()
group = os.getpid()
if os.fork():
    time.sleep(60)
    sys.exit()
os.setpgid(0, 0)
os.killpg(group, signal.SIGKILL)
for _ in range(50):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""

# What a program needs in order to run, and nothing that could lead it to another cluster.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH")


class SandboxError(Exception):
    """The control plane could not be installed or started; the message says what to do."""


def wait_until(
    condition: Callable[[], T | None], what: str = "", *, timeout: float = 60, every: float = 0.05
) -> T:
    """Polls until `condition` gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        if now > deadline:
            raise TimeoutError(f"Timed out after {timeout:g} s waiting for {what or condition}")
        # A costly condition, such as a long list, must not starve what it waits for.
        time.sleep(max(every, min(2 * (now - started), 2)))


def free_port() -> int:
    """Returns a loopback port that is free now.

    It lies below the range from which the kernel hands out ports, so that no outgoing
    connection takes it while its server restarts.
    """
    for port in random.SystemRandom().sample(range(15000, 32000), 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise SandboxError("Found no free port on 127.0.0.1 between 15000 and 32000.")


class Process(subprocess.Popen[bytes]):
    """A child, with its name and the file that takes its output."""

    name: str
    log_path: Path

    def log(self) -> str:
        """Returns all that it has printed so far."""
        return self.log_path.read_text(errors="replace")

    def stop(self) -> None:
        self.kill()
        self.wait()

    def check_running(self) -> None:
        """Raises, with the end of its log, if it has exited."""
        if self.poll() is not None:
            is_bad_input = self.name == "kubesched" and self.returncode == 2
            error = InputError if is_bad_input else SandboxError
            raise error(f"{self.name} exited with status {self.returncode}.{self._log_tail()}")

    def wait_for(self, is_ready: Callable[[], object]) -> None:
        """Raises, with the end of its log, if it exits first or takes minutes."""
        try:
            wait_until(lambda: self.poll() is not None or is_ready(), self.name, timeout=180)
        except TimeoutError as error:
            raise SandboxError(f"{error}.{self._log_tail()}") from error
        self.check_running()

    def _log_tail(self) -> str:
        return "".join(f"\n  {line}" for line in self.log().splitlines()[-15:])


class ProcessGroup:
    """A private (0700) folder and the processes that use it, for the length of a `with` block."""

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="kubesched-"))
        self.processes: list[Process] = []
        self._numbers = count(1)
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            process.stop()
        # Closes the pipe, and returns when the watchdog has finished cleaning up.
        self._watchdog.communicate()

    def environment(self) -> dict[str, str]:
        """Returns an environment in which default discovery finds no cluster and no proxy."""
        kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return kept | {"HOME": str(self.directory)}

    def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        echo: bool = False,
        cwd: Path | None = None,
    ) -> Process:
        """Starts a child in `environment()` plus `env`. `echo` sends its log to standard error."""
        log_path = self.directory / f"{name}-{next(self._numbers)}.log"
        with log_path.open("wb") as log:
            try:
                process = Process(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=2 if echo else log,
                    stderr=subprocess.STDOUT,
                    env=self.environment() | dict(env or {}),
                    cwd=cwd,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"Cannot start {command[0]}: {error.strerror}.") from error
        process.name, process.log_path = name, log_path
        self.processes = [*(p for p in self.processes if p.poll() is None), process]
        return process
