"""Finding a cluster, proving who we are, and keeping that proof fresh."""

import asyncio
import base64
import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import yaml

from kubesched.apiclient import credentials, kubeconfig
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.apiclient.resources import ClusterReader
from kubesched.endpoint.tls import self_signed
from kubesched.objects import InputError
from kubesched.sandbox import wait_until

SECRET = "s3cr3t-s3cr3t"
NOWHERE = "https://127.0.0.1:1"


def config(user, name="c", **cluster):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": NOWHERE, **cluster}}],
        "users": [{"name": name, "user": user}],
    }


def save(path, document):
    path.write_text(document if isinstance(document, str) else yaml.safe_dump(document))
    return path


def printing(path):
    """An exec plugin that prints a file."""
    code = "import sys; print(open(sys.argv[1]).read())"
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code, path]}}


def issue(path, **status):
    path.write_text(json.dumps({"kind": "ExecCredential", "status": status}))


async def who_am_i(client):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    review = json.loads(await client.request("POST", path, b"{}"))
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


@pytest.fixture
def as_user(tmp_path):
    def write(plane, user):
        cluster = {"server": plane.url, "certificate-authority": str(plane.certificate)}
        return save(tmp_path / "kubeconfig", config(user, **cluster))

    return write


def test_the_first_file_wins_and_paths_are_relative_to_their_file(tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    first = save(tmp_path / "first", {"current-context": "b", "users": None})
    second = save(tmp_path / "second", config({"token": "a"}, "a"))
    third = save(tmp_path / "team/third", config({"tokenFile": "token", "exec": None}, "b"))
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path}/absent:{second}:{third}")

    assert find_target().user.token_file == str(tmp_path / "team/token")
    assert find_target(context="a").user.token == "a"
    assert find_target(second).user.token == "a"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_kubeconfig_saved_on_windows(tmp_path, encoding):
    text = yaml.safe_dump(config({"token": "a"})).replace("\n", "\r\n")
    (tmp_path / "config").write_bytes(text.encode(encoding))

    assert find_target(tmp_path / "config").user.token == "a"


@pytest.mark.parametrize(
    ("document", "advice"),
    [
        (f"users:\n- token: {SECRET}: [\n", "line 2: this is not a kubeconfig"),
        (SECRET, "this is not a kubeconfig"),
        ("", "current-context is not set. Pass --context"),
        (config({}) | {"current-context": "x"}, "no context named 'x'. It has: c"),
        (config({}) | {"users": "me"}, "users must be a list"),
        (config({"token": [SECRET]}), "user 'c': Expected `str`"),
        (config({"token": f"{SECRET}\nmore"}), "must be one line"),
        (config({"tokenFile": "absent"}), "absent: No such file"),
        (config({"client-key-data": "YWJj"}), "must be a matching pair"),
        (config({"auth-provider": {"name": "gcp"}}), "Replace it with an exec plugin"),
        (config({"exec": {"apiVersion": "v1", "command": "./absent"}}), "Install it"),
        (config({"exec": {"apiVersion": "v1", "command": "false"}}), "exited with 1"),
        (
            config({"exec": {"apiVersion": "v1", "command": "echo", "args": [SECRET]}}),
            "must print an ExecCredential",
        ),
        (config({}, **{"certificate-authority-data": "YWJj"}), "not a PEM certificate"),
        (config({}, server=f"https://me:{SECRET}@127.0.0.1:1"), "write an address such as"),
        (config({}, **{"proxy-url": f"socks5://me:{SECRET}@127.0.0.1:1"}), "proxy-url"),
    ],
)
def test_a_bad_kubeconfig_says_what_to_fix_and_quotes_no_secret(tmp_path, document, advice):
    path = save(tmp_path / "config", document)

    with pytest.raises(InputError) as raised, ClusterReader(path):
        pass

    assert str(path) in str(raised.value)
    assert advice in str(raised.value)
    assert SECRET not in str(raised.value)


def oidc(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).rstrip(b"=")
    return {"name": "oidc", "config": {"id-token": f"e30.{claims.decode()}.{SECRET}"}}


@pytest.mark.parametrize(
    ("user", "output"),
    [
        ({"token": SECRET, "tokenFile": "absent"}, ""),
        ({"token": "older", "tokenFile": "output"}, SECRET),
        ({"auth-provider": oidc(expiry=1e12)}, ""),
        (None, f'{{\n\t"spec": null, "status": {{"token": "{SECRET}", "clientKeyData": null}}}}'),
        (None, f"status:\n  token: {SECRET}\n  expirationTimestamp: 2999-01-01T00:00:00Z\n"),
    ],
)
def test_a_token_is_found_where_kubectl_finds_it(tmp_path, user, output):
    user = user or printing(str(tmp_path / "output"))
    save(tmp_path / "output", output)

    found = Credentials(partial(find_target, save(tmp_path / "config", config(user))))

    assert found.identity.headers.endswith(f"{SECRET}\r\n".encode())


def test_an_expired_oidc_token_names_the_plugin_that_would_renew_it(tmp_path):
    path = save(tmp_path / "config", config({"auth-provider": oidc(expiry=1)}))

    with pytest.raises(InputError, match=r"expired.*kubelogin"):
        ClusterReader(path)


def test_with_nothing_to_connect_to():
    with pytest.raises(InputError, match="Pass --kubeconfig"):
        find_target()


def test_no_token_is_sent_in_the_clear(tmp_path):
    path = save(tmp_path / "config", config({"token": SECRET}, server="http://api.invalid"))

    assert Credentials(partial(find_target, path)).identity.headers == b""


def test_a_refused_token_file_is_read_again(plane, as_user, with_client, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    token = save(tmp_path / "token", "expired\n")

    async def scenario(client):
        save(token, plane.service_account_token("second") + "\n")
        return await who_am_i(client)

    assert with_client(as_user(plane, {"tokenFile": "token"}), scenario) == "second"


def test_a_token_file_that_is_being_rewritten_leaves_the_old_token(
    plane, as_user, with_client, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0)
    token = save(tmp_path / "token", plane.service_account_token("first"))

    async def scenario(client):
        save(token, "")
        return await who_am_i(client)

    assert with_client(as_user(plane, {"tokenFile": "token"}), scenario) == "first"


def test_an_in_cluster_token_rotates(plane, with_client, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    save(tmp_path / "ca.crt", plane.certificate.read_text())
    save(tmp_path / "token", plane.service_account_token("first"))

    async def scenario(client):
        before = await who_am_i(client)
        save(tmp_path / "token", plane.service_account_token("second"))
        rotated = await who_am_i(client)
        (tmp_path / "token").unlink()
        return before, rotated, await who_am_i(client)

    assert with_client(None, scenario) == ("first", "second", "second")


def test_an_exec_plugin_runs_again_only_when_its_token_expires(
    plane, as_user, with_client, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0)
    output = tmp_path / "output"
    past = (datetime.now(UTC) - timedelta(seconds=1)).isoformat()
    issue(output, token=plane.service_account_token("first"), expirationTimestamp=past)

    async def scenario(client):
        names = [await who_am_i(client)]
        for name in ("second", "third"):
            issue(output, token=plane.service_account_token(name))
            names.append(await who_am_i(client))
        return names

    names = with_client(as_user(plane, printing(str(output))), scenario)

    assert names == ["first", "second", "second"]


def test_an_exec_plugin_that_hangs_does_not_hold_up_the_exit(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    output = tmp_path / "output"
    issue(output, token="first")
    path = save(tmp_path / "kubeconfig", config(printing(str(output))))
    held = Credentials(partial(find_target, path))
    output.unlink()
    os.mkfifo(output)

    async def give_up():
        with suppress(TimeoutError):
            await asyncio.wait_for(held.refresh(refused=held.identity), 0.1)

    asyncio.run(give_up())

    # Only a plugin that still runs opens the other end of the pipe.
    issue(output, token="second")
    wait_until(lambda: b"Bearer second" in held.identity.headers, "the renewal")


def test_impersonation_is_honoured(plane, as_user, with_client):
    assert with_client(as_user(plane, {"token": plane.token, "as": "guest"}), who_am_i) == "guest"


def test_client_certificates_from_files_data_and_plugins(
    make_plane, as_user, with_client, tmp_path
):
    certificate, key = tmp_path / "client.crt", tmp_path / "client.key"
    pair = self_signed("a-client")
    certificate.write_bytes(pair.certificate)
    key.write_bytes(pair.key)
    plane = make_plane(apiserver_flags=[f"--client-ca-file={certificate}"])
    output = tmp_path / "output"
    issue(output, clientCertificateData=certificate.read_text(), clientKeyData=key.read_text())
    users = [
        {"client-certificate": "client.crt", "client-key": "client.key"},
        {
            "client-certificate-data": base64.encodebytes(certificate.read_bytes()).decode(),
            "client-key-data": base64.b64encode(key.read_bytes()).decode(),
        },
        printing(str(output)),
    ]

    for user in users:
        assert with_client(as_user(plane, user), who_am_i) == "a-client"
