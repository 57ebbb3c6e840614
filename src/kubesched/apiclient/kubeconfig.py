"""Finds the server and the user to connect as, by kubectl's rules."""

import os
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from yarl import URL

from kubesched.manifests.documents import NotADocument, read_documents
from kubesched.objects import InputError
from kubesched.objects.patch import without_nulls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "tokenFile", "client-certificate", "client-key")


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


class ServerAndUser(NamedTuple):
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
    if kubeconfig:
        paths = [Path(kubeconfig).expanduser()]
    else:
        listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        paths = [Path(each) for each in map(os.path.expanduser, listed) if os.path.exists(each)]
    if paths:
        target = _from_files(paths, context, server)
    elif context:
        raise InputError(f"context {context!r}: there is no kubeconfig. Pass --kubeconfig FILE.")
    elif server:
        target = ServerAndUser(KubeconfigCluster(server), KubeconfigUser(), "default", "--master")
    else:
        target = in_cluster_target()
    url = parse_url(target.cluster.server)
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise InputError(f"{target.source}: server: write an address such as https://HOST:6443.")
    return target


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
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ServerAndUser(
        KubeconfigCluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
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
    context = _entry(files, "context", context_name, KubeconfigContext)
    cluster = _entry(files, "cluster", context.cluster, KubeconfigCluster)
    user = _entry(files, "user", context.user, KubeconfigUser) if context.user else KubeconfigUser()
    cluster = msgspec.structs.replace(cluster, server=server or cluster.server)
    source = f"{source}: context {context_name!r}"
    return ServerAndUser(cluster, user, context.namespace or "default", source)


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


def _entry(files: _Files, what: str, name: str, shape: type[_Entry]) -> _Entry:
    """The first definition of a name wins."""
    names = []
    for path, file in files.items():
        entries = file.get(f"{what}s") or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise InputError(f"{path}: {what}s must be a list of entries, each with a name.")
        for entry in entries:
            names.append(str(entry.get("name")))
            if names[-1] != name:
                continue
            fields = _normalized(what, without_nulls(entry.get(what) or {}), path.absolute().parent)
            try:
                return msgspec.convert(fields, shape)
            except msgspec.ValidationError as error:
                raise InputError(f"{path}: {what} {name!r}: {error}") from None
    raise InputError(
        f"{', '.join(map(str, files))}: there is no {what} named {name!r}. "
        f"It has: {', '.join(sorted(set(names))) or 'none'}."
    )


def _normalized(key: object, value: object, folder: Path) -> object:
    """Paths are relative to the file's `folder`."""
    if isinstance(value, dict) and key in ("cluster", "user", "exec"):
        return {name: _normalized(name, each, folder) for name, each in value.items()}
    if not value or not isinstance(value, str):
        return value
    if key in _PATH_FIELDS or (key == "command" and os.sep in value):
        return str(folder / value)
    # `base64` wraps its lines, and kubectl reads such data.
    return "".join(value.split()) if str(key).endswith("-data") else value


def parse_url(text: str) -> URL:
    """An empty one for text that is none, since the library's error may quote a password."""
    try:
        return URL(text)
    except ValueError:
        return URL()
