"""HTTP and TLS for extenders."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kubesched.apiclient.credentials import load_certificate
from kubesched.framework.api import ApiError
from kubesched.framework.extenders import Transport
from kubesched.framework.schema import ExtenderSection, ExtenderTLS
from kubesched.objects import InputError
from kubesched.objects.duration import parse_duration

if TYPE_CHECKING:
    import aiohttp

_DEFAULT_TIMEOUT = 5


class ExtenderConnections:
    """Makes each extender's transport. All are used on one event loop, and closed on it."""

    def __init__(self, require_lease: Callable[[], None] = lambda: None) -> None:
        self._require_lease = require_lease
        self._session: aiohttp.ClientSession | None = None

    def __call__(self, section: ExtenderSection) -> Transport:
        import aiohttp

        tls = _tls_context(section)
        server_name = (section.tls_config or ExtenderTLS()).server_name or None
        seconds = parse_duration(section.http_timeout) or _DEFAULT_TIMEOUT

        async def post(verb: str, body: bytes) -> bytes:
            # An extender's bind is a write too, so it needs the lease as ours do.
            if verb == section.bind_verb:
                self._require_lease()
            url = f"{section.url_prefix.rstrip('/')}/{verb}"
            shown = f"{section.name.rstrip('/')}/{verb}"
            if self._session is None:
                self._session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
            try:
                async with self._session.post(
                    url,
                    data=body,
                    headers={"Content-Type": "application/json"},
                    ssl=tls,
                    server_hostname=server_name if url.startswith("https:") else None,
                    timeout=aiohttp.ClientTimeout(total=seconds),
                ) as response:
                    if (code := response.status) != 200:
                        message = f"failed {verb} with extender at URL {shown}, code {code}"
                        raise ApiError(code, message)
                    return await response.read()
            except TimeoutError as error:
                raise ApiError(0, f'Post "{shown}": no answer within {seconds:g} s') from error
            except (aiohttp.ClientError, OSError) as error:
                # Some of these errors quote the URL.
                why = "the URL is not valid" if isinstance(error, aiohttp.InvalidURL) else error
                raise ApiError(0, f'Post "{shown}": {why}') from None

        return post

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()


def _tls_context(section: ExtenderSection) -> ssl.SSLContext:
    tls = section.tls_config or ExtenderTLS()
    has_authority = bool(tls.ca_data or tls.ca_file)
    try:
        context = ssl.create_default_context(
            cafile=None if tls.ca_data else tls.ca_file or None, cadata=tls.ca_data.decode() or None
        )
        if tls.cert_data or tls.cert_file:
            certificate = tls.cert_data or Path(tls.cert_file).read_bytes()
            key = tls.key_data or Path(tls.key_file).read_bytes()
            load_certificate(context, certificate + b"\n" + key)
    except (OSError, ValueError) as error:
        message = f"extender {section.name}: tlsConfig: {error}. Give PEM certificates and a key."
        raise InputError(message) from error
    # Upstream, too, checks nothing when HTTPS is enabled without an authority to check against.
    if tls.insecure or (section.enable_https and not has_authority):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
