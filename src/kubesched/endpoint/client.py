"""Asks a running kubesched what its flight recorder holds."""

import asyncio
import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import (
    KubeconfigCluster,
    KubeconfigUser,
    ServerAndUser,
    find_target,
    parse_url,
)
from kubesched.framework.api import ApiError
from kubesched.objects import InputError

Json = dict[str, Any]


def endpoint_target(
    url: str,
    *,
    kubeconfig: str | None,
    context: str | None,
    token: str | None,
    authority: str | None,
    insecure: bool,
) -> ServerAndUser:
    """The scheduler as the server, with the token or else the kubeconfig's user."""
    parsed = parse_url(url)
    if parsed.scheme != "https" or not parsed.host or parsed.user or parsed.query_string:
        raise InputError(f"--scheduler: {url!r}: write an address such as https://HOST:10259.")
    if token is not None and not (kubeconfig or context):
        target = ServerAndUser(KubeconfigCluster(), KubeconfigUser(), "default", "--scheduler")
    else:
        target = find_target(kubeconfig, context)
    # Of the kubeconfig's cluster only the authority applies, and only if no flag replaces it.
    trusted = target.cluster
    if authority or insecure:
        trusted = KubeconfigCluster(url, os.path.abspath(authority) if authority else "")
    file, data = trusted.certificate_authority, trusted.certificate_authority_data
    cluster = KubeconfigCluster(url, file, data, insecure_skip_tls_verify=insecure)
    user = target.user if token is None else KubeconfigUser(token)
    return ServerAndUser(cluster, user, target.namespace, target.source)


def read_records(target: ServerAndUser, queries: list[dict[str, str]]) -> list[Json]:
    """For each query: the decisions, the queue, and who preempted its pod. Raises `ApiError`."""

    async def read_one(client: Client, query: dict[str, str]) -> Json:
        pod, pods = query.get("pod"), {key: query[key] for key in query.keys() - {"node"}}
        history = await _get(client, "decisions", query)
        preemptions = await _get(client, "decisions", {"victim": pod}) if pod else {}
        return {
            **{key: query.get(key) for key in ("pod", "workload", "node")},
            **history,
            "preemptedBy": preemptions.get("decisions", []),
            "queue": await _get(client, "queue", pods),
        }

    async def read() -> list[Json]:
        async with Client(Credentials(lambda: target, interactive=True)) as client:
            return [await read_one(client, query) for query in queries]

    return asyncio.run(read())


async def _get(client: Client, route: str, query: dict[str, str]) -> Json:
    answer = await client.request("GET", f"/debug/{route}?{urlencode(query)}")
    with suppress(msgspec.DecodeError):
        if "replica" in (decoded := msgspec.json.decode(answer, type=Json)):
            return decoded
    raise ApiError(404, f"/debug/{route} is not that of this release of kubesched")
