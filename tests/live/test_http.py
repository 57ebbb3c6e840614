"""The HTTP layer: framing, however the bytes are split, and reaching the server."""

import asyncio
import gzip
import json
import socket
import ssl
from unittest.mock import Mock

import pytest
from yarl import URL

from kubesched.apiclient.client import NoAnswer
from kubesched.apiclient.http import Connection, ProtocolError, _proxy_from_environment
from kubesched.endpoint.tls import self_signed
from kubesched.framework.api import ApiError
from kubesched.sandbox.processes import free_port
from tests.support.plane import pod
from tests.support.proxy import Fault

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


async def receive(answer, size, stream=None):
    connection = Connection()
    connection.connection_made(Mock())
    response = connection.send(b"GET / HTTP/1.1\r\n\r\n", 60, stream)
    for start in range(0, len(answer), size):
        connection.data_received(answer[start : start + size])
    reusable = connection.reusable and response.done()
    connection.eof_received()
    connection.connection_lost(None)
    return (await response).body, reusable


@pytest.mark.parametrize(
    ("answer", "body", "reusable"),
    [
        (OK + b"Content-Length: 6\r\n\r\nab\r\ncd", b"ab\r\ncd", True),
        (OK + b"content-length:0\r\n\r\n", b"", True),
        (OK + b"Connection: Close\r\nContent-Length: 2\r\n\r\nab", b"ab", False),
        (CHUNKED + b"2\r\n\r\n\r\nA;x=y\r\n0123456789\r\n0\r\n\r\n", b"\r\n0123456789", True),
        (CHUNKED + b"1\r\na\r\n0\r\nTrailer: x\r\n\r\n", b"a", True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 1\r\n\r\na", b"a", True),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", True),
        (b"HTTP/1.0 200 OK\r\n\r\nto the end", b"to the end", False),
    ],
)
def test_an_answer_reads_the_same_in_pieces_of_any_size(answer, body, reusable):
    async def scenario():
        for size in range(1, len(answer) + 1):
            assert await receive(answer, size) == (body, reusable)
            pieces = []
            await receive(answer, size, pieces.append)
            assert b"".join(pieces) == body

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (OK + b"Content-Length: 6\r\n\r\nab", ConnectionResetError),
        (CHUNKED + b"2\r\nab\r\n", ConnectionResetError),
        (CHUNKED + b"xyz\r\n", ProtocolError),
        (OK + b"Content-Length: -1\r\n\r\n", ProtocolError),
        (b"SSH-2.0\r\n\r\n", ProtocolError),
        pytest.param(b"x" * 100_000, ProtocolError, id="endless junk"),
        pytest.param(OK + b"X: " + b"x" * 100_000, ProtocolError, id="endless head"),
        (OK + b"Content-Ty", ConnectionResetError),
        (b"HTTP/1.1 100 Continue\r\n\r\n", ConnectionResetError),
    ],
)
def test_a_broken_answer_is_never_taken_for_a_whole_one(answer, error):
    with pytest.raises(error):
        asyncio.run(receive(answer, 4096))


@pytest.mark.parametrize("extra", [b"junk", b"H", OK + b"Content-Length: 1\r\n\r\nb"])
def test_data_that_no_request_asked_for_ends_the_connection(extra):
    answer = OK + b"Content-Length: 1\r\n\r\na" + extra

    assert asyncio.run(receive(answer, 4096)) == (b"a", False)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.com", "", True),
        ("https://api.example.com", "other.com, .example.com", False),
        ("https://api.example.com:6443", "api.example.com:6443", False),
        ("https://api.example.com:6443", "api.example.com:443,ample.com", True),
        ("https://api.example.com", "*", False),
        ("https://10.96.0.1", "10.96.0.0/12", False),
        ("https://10.1.0.1", "10.96.0.0/12", True),
        ("https://127.0.0.1", "", False),
    ],
)
def test_no_proxy(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)

    assert bool(_proxy_from_environment(URL(server))) == proxied


def kubeconfig_with(plane, **cluster):
    config = json.loads(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    return plane.write_json("kubeconfig", config)


def get_version(client):
    return client.request("GET", "/version")


def test_the_server_is_verified(plane, with_client, tmp_path):
    other = tmp_path / "other.crt"
    other.write_bytes(self_signed().certificate)
    wrong_authority = {"certificate-authority-data": None, "certificate-authority": str(other)}

    for cluster in (wrong_authority, {"tls-server-name": "other.invalid"}):
        with pytest.raises(ApiError, match="certificate is not trusted"):
            with_client(kubeconfig_with(plane, **cluster), get_version)
    unverified = kubeconfig_with(plane, **wrong_authority, **{"insecure-skip-tls-verify": True})
    assert b"gitVersion" in with_client(unverified, get_version)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_requests_share_one_tunnel_through_a_proxy(plane, with_client, scheme):
    port, heads, tls = free_port(), [], None
    if scheme == "https":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        from_plane, to_plane = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
        await asyncio.gather(pipe(reader, to_plane), pipe(from_plane, writer))

    async def scenario(client):
        server = await asyncio.start_server(tunnel, "127.0.0.1", port, ssl=tls)
        answers = [await get_version(client), await get_version(client)]
        server.close()
        return answers

    kubeconfig = kubeconfig_with(plane, **{"proxy-url": f"{scheme}://me:pw@127.0.0.1:{port}"})

    assert all(b"gitVersion" in answer for answer in with_client(kubeconfig, scenario))
    [head] = heads
    assert head.startswith(b"CONNECT 127.0.0.1:%d " % plane.port)
    assert b"Proxy-Authorization: Basic bWU6cHc=" in head


def test_a_read_is_repeated_when_connections_break_but_a_write_is_not(proxy, with_client):
    async def scenario(client):
        await get_version(client)
        proxy.inject(Fault.RESET, times=3)
        await get_version(client)
        proxy.inject(Fault.RESET, times=1)
        with pytest.raises(NoAnswer) as raised:
            await client.request("POST", "/api/v1/nodes", b"{}")
        assert raised.value.sent

    with_client(proxy.kubeconfig, scenario)

    assert [each.method for each in proxy.seen()] == ["GET"] * 5 + ["POST"]


def test_a_redirect_is_refused(proxy, with_client):
    proxy.inject(Fault.ERROR, status=307)

    with pytest.raises(ApiError, match="redirects"):
        with_client(proxy.kubeconfig, get_version)


def test_the_system_probes_a_quiet_connection(plane, with_client):
    async def scenario(client):
        connection = await client._pool.connect(client.credentials.identity.tls, 10)
        opened = connection.transport.get_extra_info("socket")
        try:
            return opened.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        finally:
            connection.close()

    assert with_client(plane.kubeconfig, scenario)


@pytest.mark.parametrize("disabled", [False, True])
def test_a_list_large_enough_for_the_server_to_compress(plane, with_client, monkeypatch, disabled):
    monkeypatch.setattr(gzip, "decompress", decompress := Mock(wraps=gzip.decompress))
    kubeconfig = kubeconfig_with(plane, **{"disable-compression": disabled})
    large = pod("large")
    large["metadata"]["annotations"] = {"text": "x" * 200_000}
    plane.client.create(large)

    answer = with_client(kubeconfig, lambda client: client.request("GET", "/api/v1/pods"))

    assert json.loads(answer)["items"][0]["metadata"]["annotations"] == {"text": "x" * 200_000}
    assert decompress.called != disabled
