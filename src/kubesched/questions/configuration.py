"""From a configuration and plugins, as a user names them, to the profiles that answer."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from kubesched.framework import log, schema
from kubesched.framework.plugin import Plugin
from kubesched.manifests import read_documents
from kubesched.manifests.documents import API_VERSION
from kubesched.manifests.operators import rules
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.sources import PathLike, to_json
from kubesched.objects import Features, InputError, Object
from kubesched.objects.features import DEFAULT_FEATURES
from kubesched.scheduler.config import Config, load_config
from kubesched.scheduler.registry import load_plugins

DocumentSource = PathLike | Mapping[str, Any]
"""A file with one document, or the document itself."""

PluginSource = type[Plugin] | PathLike
"""A class, a file, a module, or the name of an installed or shipped plugin."""


def read_config(
    config: DocumentSource | None,
    sources: Iterable[PluginSource] = (),
    *,
    profile_name: str | None = None,
    precise_requeue: bool = True,
    features: Features = DEFAULT_FEATURES,
) -> Config:
    """`profile_name` names the one profile that there is with no `config`."""
    plugins = list(dict.fromkeys(each for source in sources for each in _plugins(source)))
    document, name = None, "--plugin"
    if config is not None:
        document, name = read_document(config, schema.API_VERSION, schema.KIND, "config")
    loaded = load_config(
        document, plugins, source=name, profile_name=profile_name, features=features
    )
    for warning in loaded.warnings:
        log.warning(warning)
    return replace(loaded, queue=replace(loaded.queue, precise=precise_requeue))


def read_rules(sources: Iterable[DocumentSource]) -> WorkloadRules:
    return WorkloadRules(
        read_document(each, API_VERSION, rules.KIND, "workload_rules") for each in sources
    )


def read_document(
    source: DocumentSource, api_version: str, kind: str, keyword: str
) -> tuple[dict[str, Any], str]:
    """The document, and what messages call it. A dict may leave out its version and kind."""
    if isinstance(source, Mapping):
        header = {"apiVersion": api_version, "kind": kind}
        return header | msgspec.json.decode(to_json(_with_raw_objects(source), keyword)), keyword
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{keyword}: give a path or a dict, not {source!r:.60}.")
    documents, path = read_documents(source), os.fspath(source)
    if len(documents) != 1:
        raise InputError(
            f"{path}: it holds {len(documents)} documents. Give a file with one {kind}."
        )
    return documents[0], path


def _with_raw_objects(value: Any) -> Any:
    """A scenario may apply the kit's pods and nodes."""
    if isinstance(value, Mapping):
        return {key: _with_raw_objects(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_raw_objects, value))
    return value.raw if isinstance(value, Object) else value


def _plugins(source: PluginSource) -> list[type[Plugin]]:
    if isinstance(source, str | os.PathLike):
        return load_plugins(os.fspath(source))
    if not (isinstance(source, type) and issubclass(source, Plugin)):
        raise InputError(
            f"plugin: give a subclass of kubesched.Plugin, a file or a name, not {source!r:.60}."
        )
    return [source]
