"""Finds the server and the user to connect as, by kubectl's rules."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from yarl import URL

from kubesched.manifests.documents import NotADocument, read_documents
from kubesched.objects import InputError
from kubesched.objects.patch import without_nulls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NamedValue(msgspec.Struct, frozen=True):
    name: str = ""
    value: str = ""
    extension: Any = None


class KubeconfigCluster(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[NamedValue, ...] = ()


class Exec(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(msgspec.Struct, frozen=True):
    name: str = ""
    config: dict[str, Any] = {}


class KubeconfigUser(msgspec.Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    def __repr__(self) -> str:
        return "<User>"


class KubeconfigContext(msgspec.Struct, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


@dataclass(frozen=True)
class ServerAndUser:
    """A server and a user. Paths in them are absolute."""

    cluster: KubeconfigCluster
    user: KubeconfigUser
    namespace: str
    source: str
    """Where they were found, for messages."""


def find_target(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    server: str | None = None,
) -> ServerAndUser:
    """Look in `kubeconfig`, else $KUBECONFIG, else ~/.kube/config, else at the pod's account."""
    paths = [Path(kubeconfig).expanduser()] if kubeconfig else _default_paths()
    if paths:
        target = _from_files(paths, context, server)
    elif context:
        raise InputError(f"context {context!r}: there is no kubeconfig. Pass --kubeconfig FILE.")
    elif server:
        target = ServerAndUser(
            KubeconfigCluster(server=server), KubeconfigUser(), "default", "--master"
        )
    else:
        target = in_cluster_target()
    _check_server(target)
    return target


def _default_paths() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(os.path.expanduser(part)) for part in listed.split(os.pathsep) if part]
    return [path for path in paths if os.path.exists(path)]


def in_cluster_target() -> ServerAndUser:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise InputError(
            "no cluster to connect to: there is no file at $KUBECONFIG or ~/.kube/config, "
            "and this is not a pod. Pass --kubeconfig FILE."
        )
    token = SERVICE_ACCOUNT / "token"
    if not token.exists():
        raise InputError(f"{token} is missing. Set automountServiceAccountToken: true on the pod.")
    namespace = SERVICE_ACCOUNT / "namespace"
    return ServerAndUser(
        KubeconfigCluster(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
        ),
        KubeconfigUser(token_file=str(token)),
        namespace.read_text().strip() if namespace.exists() else "default",
        "the pod's service account",
    )


_Files = dict[Path, dict[str, Any]]
_Entry = TypeVar("_Entry", KubeconfigCluster, KubeconfigUser, KubeconfigContext)


def _from_files(paths: list[Path], context_name: str | None, server: str | None) -> ServerAndUser:
    files = {path: _read(path) for path in paths}
    source = ", ".join(map(str, files))
    current = (file.get("current-context") for file in files.values())
    context_name = context_name or next((str(name) for name in current if name), None)
    if not context_name:
        raise InputError(f"{source}: current-context is not set. Pass --context NAME.")
    context, _ = _entry(files, "context", context_name, KubeconfigContext)

    cluster, folder = _entry(files, "cluster", context.cluster, KubeconfigCluster)
    cluster = _with_paths_under(folder, cluster, "certificate_authority")
    user = KubeconfigUser()
    if context.user:
        user, folder = _entry(files, "user", context.user, KubeconfigUser)
        user = _with_paths_under(folder, user, "token_file", "client_certificate", "client_key")
        if user.exec and os.sep in user.exec.command:
            user = replace(user, exec=replace(user.exec, command=str(folder / user.exec.command)))
    return ServerAndUser(
        replace(cluster, server=server or cluster.server),
        user,
        context.namespace or "default",
        f"{source}: context {context_name!r}",
    )


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir() or not os.access(path, os.R_OK):
        raise InputError(f"{path}: no such kubeconfig, or it cannot be read. Check the path.")
    try:
        documents = read_documents(path)
    except InputError as error:
        # The reader's own message may quote the text, which holds secrets.
        place = f"{path}: line {error.line}" if isinstance(error, NotADocument) else path
        raise InputError(
            f"{place}: this is not a kubeconfig in valid YAML or JSON. "
            "Look for tabs, odd spaces and text that was pasted with it."
        ) from None
    return documents[0] if documents else {}


def _entry(files: _Files, what: str, name: str, shape: type[_Entry]) -> tuple[_Entry, Path]:
    """The first definition of a name wins. Also returns the folder of its file."""
    names = []
    for path, file in files.items():
        entries = file.get(f"{what}s") or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise InputError(f"{path}: {what}s must be a list of entries, each with a name.")
        for entry in entries:
            names.append(str(entry.get("name")))
            if names[-1] != name:
                continue
            fields = without_nulls(entry.get(what) or {})
            if isinstance(fields, dict):
                fields = {key: _unwrapped(key, value) for key, value in fields.items()}
            try:
                return msgspec.convert(fields, shape), path.absolute().parent
            except msgspec.ValidationError as error:
                raise InputError(f"{path}: {what} {name!r}: {error}") from None
    raise InputError(
        f"{', '.join(map(str, files))}: there is no {what} named {name!r}. "
        f"It has: {', '.join(sorted(set(names))) or 'none'}."
    )


def _unwrapped(key: object, value: object) -> object:
    """`base64` wraps its lines, and kubectl reads such data."""
    is_base64 = str(key).endswith("-data")
    return "".join(value.split()) if is_base64 and isinstance(value, str) else value


def _with_paths_under(folder: Path, entry: _Entry, *fields: str) -> _Entry:
    paths = {field: getattr(entry, field) for field in fields}
    return replace(entry, **{field: str(folder / path) for field, path in paths.items() if path})


def _check_server(target: ServerAndUser) -> None:
    try:
        url = URL(target.cluster.server)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise InputError(f"{target.source}: server: write an address such as https://HOST:6443.")
