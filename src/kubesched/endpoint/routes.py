"""What each path answers, and the refusals, which are upstream's to the byte."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from kubesched.endpoint.auth import AccessControl
from kubesched.endpoint.configz import configz
from kubesched.explain.flight_recorder import Recorder, RecordQuery
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.framework.metrics import Metrics
from kubesched.scheduler.config import Config

Route = Callable[[web.BaseRequest], web.Response]
Check = Callable[[], str | None]
"""What is wrong, if anything. It is called from the endpoint's thread."""

_HEADERS = {
    "Cache-Control": "no-cache, private",
    "X-Content-Type-Options": "nosniff",
    "Server": "kubesched",
}
_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_QUEUE_PARAMETERS = ("pod", "workload", "namespace", "limit")
# By parameter: a pattern, and the same for people. Any other is a name.
_SPELLINGS = {
    "pod": ("[^/]+/[^/]+", "namespace/name"),
    "victim": ("[^/]+/[^/]+", "namespace/name"),
    "workload": ("[^/]+/[^/]+/[^/]+", "namespace/kind/name"),
    "limit": ("[0-9]{1,3}|1000", "a number from 0 to 1000"),
}


def build_routes(
    config: Config, live: Check, ready: Check, metrics: list[Metrics], recorder: Recorder | None
) -> dict[str, Route]:
    routes = _health_routes(live, ready)
    routes["/metrics"] = partial(_metrics, [ProcessCollector(registry=None), *metrics])
    routes["/configz"] = lambda _: _json(200, configz(config))
    if recorder is not None:
        routes["/debug/decisions"] = partial(_debug, recorder.decisions, RecordQuery._fields)
        routes["/debug/queue"] = partial(_debug, recorder.queue, _QUEUE_PARAMETERS)
    return routes


async def respond(
    routes: dict[str, Route], access: AccessControl, request: web.BaseRequest
) -> web.Response:
    route = routes.get(request.path, lambda _: _text(404, "404 page not found\n"))
    if (response := await _refusal(access, request)) is None:
        response = route(request)
    if request.get_extra_info("peercert"):
        # Only a handshake checks that the certificate is still good.
        response.force_close()
    return response


async def _refusal(access: AccessControl, request: web.BaseRequest) -> web.Response | None:
    certificate = request.get_extra_info("peercert")
    user = await access.authenticate(certificate, request.headers.get("Authorization", ""))
    if user is None:
        return _failure(401, "Unauthorized", "Unauthorized")
    verb, path = request.method.lower(), request.path.encode(errors="replace").decode()
    try:
        verdict = await access.authorize(user, verb, path)
    except ApiError as error:
        log.error("Unable to authorize the request", path=path, err=str(error))
        return _text(500, f"Internal Server Error: {_quoted(path)}: cannot authorize it\n")
    if verdict.allowed:
        return None
    message = f"forbidden: User {_quoted(user.username)} cannot {verb} path {_quoted(path)}"
    message += f": {verdict.reason}" if verdict.reason else ""
    return _failure(403, "Forbidden", message, details={})


def _health_routes(live: Check, ready: Check) -> dict[str, Route]:
    slis = Metrics("kubernetes_")
    passing: dict[tuple[str, ...], float] = {}
    slis.computed("healthcheck", "Whether a check last passed.", ["name", "type"], passing.copy)
    runs = slis.counter("healthchecks_total", "Runs of each check.", ["name", "status", "type"])
    alive: dict[str, Check] = {"ping": lambda: None, "scheduler-loop": live}
    probes = {"healthz": alive, "livez": alive, "readyz": {"sched-handler-sync": ready}}

    def run_check(probe: str, name: str) -> str | None:
        problem = probes[probe][name]()
        passing[name, probe] = problem is None
        runs[name, "success" if problem is None else "error", probe].inc()
        if problem is not None:
            log.info("Health check failed", v=2, probe=probe, check=name, err=problem)
        return problem

    def one_check(probe: str, name: str, _: web.BaseRequest) -> web.Response:
        problem = run_check(probe, name)
        return _text(500, f"internal server error: {problem}\n") if problem else _text(200, "ok")

    def all_checks(probe: str, request: web.BaseRequest) -> web.Response:
        """Anyone may read this, so it gives no reasons."""
        excluded, lines, passed = set(request.query.getall("exclude", [])), [], True
        for name in probes[probe]:
            if name in excluded:
                lines.append(f"[+]{name} excluded: ok")
            elif run_check(probe, name) is None:
                lines.append(f"[+]{name} ok")
            else:
                lines.append(f"[-]{name} failed: reason withheld")
                passed = False
        if passed and "verbose" not in request.query:
            return _text(200, "ok")
        if unknown := ",".join(f'"{each}"' for each in sorted(excluded - {*probes[probe]})):
            lines.append(f"warn: some health checks cannot be excluded: no matches for {unknown}")
        lines.append(f"{probe} check {'passed' if passed else 'failed'}\n")
        return _text(200 if passed else 500, "\n".join(lines))

    routes: dict[str, Route] = {"/metrics/slis": partial(_metrics, [slis])}
    for probe, checks in probes.items():
        routes[f"/{probe}"] = partial(all_checks, probe)
        routes |= {f"/{probe}/{name}": partial(one_check, probe, name) for name in checks}
    return routes


def _metrics(sources: Sequence[Collector], _: web.BaseRequest) -> web.Response:
    return _text(200, b"".join(map(generate_latest, sources)).decode(), _METRICS)


def _debug(
    read: Callable[[RecordQuery], object], known: Sequence[str], request: web.BaseRequest
) -> web.Response:
    # kubectl adds a timeout to what it sends.
    given: dict[str, Any] = {key: each for key, each in request.query.items() if key != "timeout"}
    for name, value in given.items():
        pattern, spelling = _SPELLINGS.get(name, ("[^/]+", "a name"))
        if name not in known:
            return _failure(400, "BadRequest", f"{name!r} is unknown. Use {', '.join(known)}.")
        if not re.fullmatch(pattern, value):
            return _failure(400, "BadRequest", f"{name}: write {spelling}.")
        given[name] = int(value) if name == "limit" else value
    return _json(200, read(RecordQuery(**given)))


def _quoted(text: str) -> str:
    return json.dumps(text.translate(_HTML), ensure_ascii=False)


def _failure(code: int, reason: str, message: str, **more: object) -> web.Response:
    head = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return _json(code, {**head, "message": message, "reason": reason, **more, "code": code})


def _json(status: int, data: object) -> web.Response:
    text = json.dumps(data, separators=(",", ":"))
    for char in "&<>":
        text = text.replace(char, f"\\u{ord(char):04x}")
    return _text(status, f"{text}\n", "application/json")


def _text(status: int, text: str, content_type: str = _TEXT) -> web.Response:
    headers = _HEADERS | {"Content-Type": content_type}
    return web.Response(status=status, body=text.encode(errors="replace"), headers=headers)
