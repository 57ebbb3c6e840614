"""The configuration in effect, with nothing in it that may be a secret."""

import hashlib
import inspect
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from kubesched.framework.hooks import is_built_in
from kubesched.framework.plugin import Plugin, PluginArgs
from kubesched.framework.runtime import Profile
from kubesched.scheduler.config import Config

REDACTED = "REDACTED"


def configz(config: Config) -> dict[str, Any]:
    document = _plain(config.document)
    document["profiles"] = [_profile(profile) for profile in config.profiles]
    for section, extender in zip(config.document.extenders, document["extenders"], strict=True):
        extender["urlPrefix"] = section.name
        # A file of certificates often holds the key as well.
        for field in ("keyData", "certData", "caData"):
            if (extender["tlsConfig"] or {}).get(field):
                extender["tlsConfig"][field] = REDACTED
    return {"componentconfig": document}


def build_info(config: Config) -> dict[str, str]:
    """The hash also covers the arguments and the files of outside plugins."""
    digest = hashlib.sha256(msgspec.json.encode(configz(config)))
    plugins = [each for profile in config.profiles for each in profile.plugins.values()]
    for plugin, args in plugins:
        if not is_built_in(plugin):
            digest.update(msgspec.json.encode(args, enc_hook=str, order="deterministic"))
            with suppress(OSError, TypeError):  # It has no file.
                digest.update(Path(inspect.getfile(plugin)).read_bytes())
    return {
        "version": version("kubesched"),
        "release": config.features.release,
        "profiles": ",".join(profile.name for profile in config.profiles),
        "plugins": ",".join(sorted({plugin.name for plugin, _ in plugins})),
        "config_hash": digest.hexdigest()[:12],
    }


def _profile(profile: Profile) -> dict[str, Any]:
    points: dict[str, Any] = {
        point: {"enabled": [{"name": name} for name in names]}
        for point, names in profile.points.items()
    }
    for entry in points["score"]["enabled"]:
        entry["weight"] = profile.weights[entry["name"]]
    return {
        "schedulerName": profile.name,
        "percentageOfNodesToScore": profile.percentage_of_nodes_to_score,
        "plugins": {"multiPoint": {"disabled": [{"name": "*"}]}, **points},
        "pluginConfig": [
            {"name": name, "args": shown}
            for name, (plugin, args) in sorted(profile.plugins.items())
            if (shown := _args(plugin, args))
        ],
    }


def _args(plugin: type[Plugin], args: PluginArgs) -> dict[str, Any]:
    """Any argument of a third-party plugin may be a secret, so all of them are hidden."""
    if is_built_in(plugin):
        return dict(_plain(args))
    return {field.encode_name: REDACTED for field in msgspec.structs.fields(args)}


def _plain(value: Any) -> Any:
    """As `msgspec.to_builtins`, but with the fields that are at their defaults."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        return {field.encode_name: _plain(getattr(value, field.name)) for field in fields}
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return msgspec.to_builtins(value)
