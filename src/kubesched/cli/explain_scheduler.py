"""`kubesched explain --scheduler`: asks a running kubesched what its flight recorder holds."""

import asyncio
import os
from contextlib import suppress
from itertools import product
from urllib.parse import urlencode

import click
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
from kubesched.cli import RunFailure, logs
from kubesched.cli.output import print_data
from kubesched.cli.whatif import Flags
from kubesched.framework.api import ApiError
from kubesched.manifests.kinds import Json
from kubesched.objects import InputError
from kubesched.questions.explain.subjects import ObjectName, is_builtin_word
from kubesched.report.explain_recorded import recorded_page
from kubesched.report.terminal import Page

_FOR_EVALUATION = (
    "paths config plugin all_nodes workload_rules drain fail add_nodes scale rollout settle "
    "autoscale cronjobs emulated_version feature_gates"
)


def show_records(names: tuple[str, ...], output: str, flags: Flags) -> None:
    if any(flags[name] for name in _FOR_EVALUATION.split()):
        raise click.UsageError(
            "--scheduler shows what was recorded, so it takes no -f, --config, --plugin, "
            "--all-nodes, release or change."
        )
    if output == "markdown":
        raise click.UsageError("--scheduler has no -o markdown. Give table, json or yaml.")
    logs.set_up()
    target = _target(flags)
    namespace = flags["namespace"] or target.namespace
    scope = {"namespace": namespace} if flags["namespace"] and not flags["all_namespaces"] else {}
    queries = [_query(name, namespace) for name in names] or [scope]
    try:
        records = asyncio.run(_read(target, queries, flags["node"] or [None]))
    except ApiError as error:
        raise RunFailure(f"the scheduler could not be read: {error}") from error
    if output == "table":
        page = Page()
        for record in records:
            page.extend(recorded_page(record))
        page.print()
    else:
        print_data({"records": records}, output)


def _target(flags: Flags) -> ServerAndUser:
    """The scheduler as the server, with the token or else the kubeconfig's user."""
    parsed, token = parse_url(url := flags["scheduler"]), flags["token"]
    if parsed.scheme != "https" or not parsed.host or parsed.user or parsed.query_string:
        raise InputError(f"--scheduler: {url!r}: write an address such as https://HOST:10259.")
    target = ServerAndUser(KubeconfigCluster(), KubeconfigUser(), "default", "--scheduler")
    if token is None or flags["kubeconfig"] or flags["context"]:
        target = find_target(flags["kubeconfig"], flags["context"])
    # Of the kubeconfig's cluster only the authority applies, and only if no flag replaces it.
    file, data = target.cluster.certificate_authority, target.cluster.certificate_authority_data
    authority, insecure = flags["certificate_authority"], flags["insecure_skip_tls_verify"]
    if authority or insecure:
        file, data = os.path.abspath(authority) if authority else "", b""
    cluster = KubeconfigCluster(url, file, data, insecure_skip_tls_verify=insecure)
    user = target.user if token is None else KubeconfigUser(token)
    return ServerAndUser(cluster, user, target.namespace, target.source)


def _query(text: str, default: str) -> dict[str, str]:
    if text.count("/") == 2 and not is_builtin_word(text.split("/")[1].partition(".")[0]):
        # The recorder knows a pod's owner, of whatever kind.
        return {"workload": text}
    kind, namespace, name, _ = ObjectName.parse(text)
    if kind == "Pod":
        return {"pod": f"{namespace or default}/{name}"}
    return {"workload": f"{namespace or default}/{kind.lower()}/{name}"}


async def _read(target: ServerAndUser, queries: list[Json], nodes: list[str | None]) -> list[Json]:
    """For each query and node: the decisions, who preempted the pod, and the queue."""
    records = []
    async with Client(Credentials(lambda: target, interactive=True)) as client:
        for query, node in product(queries, nodes):
            pod = query.get("pod")
            record = {"pod": pod, "workload": query.get("workload"), "node": node}
            record |= await _get(client, "decisions", query | ({"node": node} if node else {}))
            preemptions = await _get(client, "decisions", {"victim": pod}) if pod else {}
            record["preemptedBy"] = preemptions.get("decisions", [])
            records.append(record | {"queue": await _get(client, "queue", query)})
    return records


async def _get(client: Client, route: str, query: Json) -> Json:
    answer = await client.request("GET", f"/debug/{route}?{urlencode(query)}")
    with suppress(msgspec.DecodeError):
        if "replica" in (decoded := msgspec.json.decode(answer, type=Json)):
            return decoded
    raise ApiError(404, f"/debug/{route} is not that of this release of kubesched")
