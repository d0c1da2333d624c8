"""HTTP with the user's logins, proxies and certificates, and with bounded retries."""

import io
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import truststore
import urllib3

from torch_repro._common.errors import TransientError
from torch_repro._common.threads import cancellable_sleep, on_cancel
from torch_repro._install.sources import Sources, host_of

T = TypeVar("T")

_BACKOFF_SECONDS = (0.2, 1.0)
_LONGEST_RETRY_AFTER = 60
_OPTIONAL_SECONDS = 3
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
NETWORK_STEP = "Check the network and your index settings, then run the command again."
_RANGE_REFUSALS = (400, 416, 501)
"""A server that would send a whole file may refuse a range of it with these statuses."""


class BadResponseError(Exception):
    """A response is not what was asked for. Asking again may help."""


class Head(NamedTuple):
    """The headers that change when a file does. Their order is part of stored stamps."""

    etag: str | None
    modified: str | None
    length: str | None


class _Session(requests.Session):
    """This session keeps an explicit login, which requests would replace with one from .netrc."""

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        if "Authorization" in request.headers:
            request.auth = lambda prepared: prepared  # with any `auth`, .netrc is not read
        return super().prepare_request(request)

    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        old, new = response.url, prepared_request.url
        leaves_host = self.should_strip_auth(old, new)  # type: ignore[no-untyped-call]
        if leaves_host or "Authorization" not in prepared_request.headers:
            super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]


class _SystemTrustAdapter(requests.adapters.HTTPAdapter):
    """This adapter also trusts the system's certificates, without patching `ssl` globally."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=32)
        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: bool | str, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context} if verify else pool


class HttpClient:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._session = _Session()
        self._session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=32))
        self._session.mount("https://", _SystemTrustAdapter())
        self._session.headers["User-Agent"] = "torch-repro"
        self._unreachable: dict[str, str] = {}
        # The links on a page lack the login in the index's URL, so logins are kept by host.
        self._logins = {}
        for url in (*sources.indexes, *sources.find_links, sources.pytorch or ""):
            user, password = urlsplit(url).username, urlsplit(url).password
            if user or password:
                self._logins[host_of(url)] = (unquote(user or ""), unquote(password or ""))
        if sources.trusted_hosts:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def get(
        self,
        url: str,
        read: Callable[[requests.Response], T],
        *,
        headers: dict[str, str] | None = None,
        accept: Collection[int] = (),
        optional: bool = False,
    ) -> T:
        """Give a response to `read`, and retry both after a transient error.

        `accept` lists the error statuses that `read` wants to see. An `optional` request has a
        fallback, so its waits are short, and a host that cannot be reached is not tried again.
        """
        host = host_of(url)
        if self._sources.offline:
            raise TransientError("uv is set to be offline.", NETWORK_STEP)
        if host in self._unreachable:
            raise TransientError(self._unreachable[host], NETWORK_STEP, [host])
        delays = list(_BACKOFF_SECONDS)
        longest_wait = _OPTIONAL_SECONDS if optional else _LONGEST_RETRY_AFTER
        while True:
            retry_after = 0.0
            connected = True
            try:
                response = self._send(url, headers, optional)
                with response, on_cancel(response.raw.shutdown):
                    if response.ok or response.status_code in accept:
                        return read(response)
                problem = f"{host} answered {response.status_code} {response.reason}."
                if response.status_code not in _TRANSIENT_STATUSES:
                    raise TransientError(problem, NETWORK_STEP, [host])
                with suppress(urllib3.exceptions.InvalidHeader):
                    retry_after = urllib3.Retry().get_retry_after(response.raw) or 0
            except BadResponseError as error:
                problem = f"{host} sent {error}."
            except requests.RequestException as error:
                problem, connected = _explain(error, host)
            if not delays or (optional and not connected):
                if not connected and not optional:
                    self._unreachable[host] = problem
                raise TransientError(problem, NETWORK_STEP, [host])
            cancellable_sleep(max(delays.pop(0), min(retry_after, longest_wait)))

    def get_range(self, url: str, span: str, read: Callable[[requests.Response], T]) -> T:
        """Request a span such as "0-99". `read` may get a refusal or the whole file instead."""
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        return self.get(url, read, headers=headers, accept=_RANGE_REFUSALS)

    def head(self, url: str) -> Head:
        """Get a file's headers by asking for one byte. Signed URLs and proxies may refuse HEAD."""

        def read(response: requests.Response) -> Head | None:
            headers, length = response.headers, response.headers.get("Content-Length")
            if response.status_code == 206:
                length = headers.get("Content-Range", "").rpartition("/")[2]
            head = Head(headers.get("ETag"), headers.get("Last-Modified"), length)
            return head if response.ok else None

        head = self.get_range(url, "0-0", read) or self.get(url, read)
        assert head
        return head

    def _send(self, url: str, headers: dict[str, str] | None, optional: bool) -> requests.Response:
        sources = self._sources
        is_trusted = {host_of(url), urlsplit(url).hostname} & set(sources.trusted_hosts)
        return self._session.get(
            url,
            headers=headers,
            auth=self._logins.get(host_of(url)),
            verify=False if is_trusted else sources.cert or True,
            cert=sources.client_cert,
            proxies=dict(sources.proxies),
            timeout=_OPTIONAL_SECONDS if optional else (10, sources.stall_seconds),
            stream=True,
        )


def _explain(error: requests.RequestException, host: str) -> tuple[str, bool]:
    """Return a message that holds no URL, and whether a connection had been made."""
    if isinstance(error, requests.exceptions.SSLError):
        return f"The certificate of {host} is not trusted; name its authority in PIP_CERT.", False
    if isinstance(error, requests.exceptions.ProxyError):
        return f"The proxy did not connect to {host}.", False
    if error.args and isinstance(error.args[0], urllib3.exceptions.MaxRetryError):
        return f"Cannot reach {host}.", False
    return f"{host} stalled, or the connection broke.", True


class RemoteFile(io.RawIOBase):
    """A file that is read in ranges, so that zipfile can take one member out of a large wheel."""

    def __init__(self, http: HttpClient, url: str) -> None:
        self._http = http
        self._url = url
        self._position = 0
        _, self._size = self._get_range(0, 1)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        size = left if size is None or size < 0 else min(size, left)
        if size <= 0:
            return b""
        data, _ = self._get_range(self._position, size)
        self._position += len(data)
        return data

    def _get_range(self, start: int, size: int) -> tuple[bytes, int]:
        """Return the bytes, and the size of the whole file."""

        def read(response: requests.Response) -> tuple[bytes, int]:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != 206 or not total.isdigit():
                raise io.UnsupportedOperation("the server does not send ranges")
            return response.content, int(total)

        return self._http.get_range(self._url, f"{start}-{start + size - 1}", read)
