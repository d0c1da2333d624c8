"""HTTP with the user's logins, proxies and certificates, and with bounded retries."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import requests
import truststore
import urllib3

from harness.core.errors import NetworkError
from harness.core.threads import cancellable_sleep, on_cancel
from harness.packages.sources import Sources, host_of

T = TypeVar("T")

_PAUSES = (0.2, 1.0)
_LONGEST_PAUSE = 60
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_CONNECT_SECONDS, _IMPATIENT_SECONDS = 10, 3
_NEXT_STEP = "Check the network and your index settings, then run the command again."


class GarbledError(Exception):
    """Raised by a reader: the answer is not what was asked for, and asking again may help."""


class Web:
    def __init__(self, sources: Sources) -> None:
        truststore.inject_into_ssl()
        self._sources = sources
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=32))
        self._session.headers["User-Agent"] = "torch-repro"
        self._down: dict[str, str] = {}
        # A page's links lead back to its host without the login that the index's address holds.
        self._logins = {
            host_of(url): (unquote(parts.username or ""), unquote(parts.password or ""))
            for url in filter(None, (*sources.indexes, *sources.find_links, sources.pytorch))
            if (parts := urlsplit(url)).username or parts.password
        }
        if sources.trusted_hosts:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def fetch(
        self,
        url: str,
        read: Callable[[requests.Response], T],
        *,
        headers: dict[str, str] | None = None,
        accept: tuple[int, ...] = (),
        impatient: bool = False,
    ) -> T:
        """Give a response to `read`, and start over after a fault that may pass.

        `accept` lists the error statuses that `read` wants to see. An `impatient` caller has
        somewhere else to turn, and gets one short try.
        """
        host = host_of(url)
        if self._sources.offline or host in self._down:
            raise NetworkError(self._down.get(host, "uv is set to work offline."), _NEXT_STEP)
        pauses = [] if impatient else list(_PAUSES)
        while True:
            asked_to_wait, connected = 0.0, True
            try:
                with (
                    self._get(url, headers, impatient) as response,
                    on_cancel(response.raw.shutdown),
                ):
                    if response.ok or response.status_code in accept:
                        return read(response)
                    problem = f"{host} answered {response.status_code} {response.reason}."
                    if response.status_code not in _PASSING_STATUSES:
                        raise NetworkError(problem, _NEXT_STEP)
                    with suppress(urllib3.exceptions.InvalidHeader):
                        header = response.headers.get("Retry-After", "0")
                        asked_to_wait = min(
                            urllib3.Retry().parse_retry_after(header), _LONGEST_PAUSE
                        )
            except GarbledError as error:
                problem = f"{host} sent {error}."
            except requests.RequestException as error:
                problem, connected = _explain(error, host)
            if not pauses:
                if not connected and not impatient:
                    self._down[host] = problem
                raise NetworkError(problem, _NEXT_STEP)
            cancellable_sleep(max(pauses.pop(0), asked_to_wait))

    def _get(self, url: str, headers: dict[str, str] | None, impatient: bool) -> requests.Response:
        trusted = {host_of(url), urlsplit(url).hostname} & set(self._sources.trusted_hosts)
        return self._session.get(
            url,
            headers=headers,
            auth=self._logins.get(host_of(url)),
            verify=False if trusted else self._sources.cert or True,
            cert=self._sources.client_cert,
            proxies=dict(self._sources.proxies),
            timeout=_IMPATIENT_SECONDS
            if impatient
            else (_CONNECT_SECONDS, self._sources.stall_seconds),
            stream=True,
        )


def _explain(error: requests.RequestException, host: str) -> tuple[str, bool]:
    """A fault in words that hold no address, and whether a connection had been made."""
    if isinstance(error, requests.exceptions.SSLError):
        return f"The certificate of {host} is not trusted; name its authority in PIP_CERT.", False
    if isinstance(error, requests.exceptions.ProxyError):
        return f"The proxy did not connect to {host}.", False
    if error.args and isinstance(error.args[0], urllib3.exceptions.MaxRetryError):
        return f"Cannot reach {host}.", False
    return f"The connection to {host} broke or stalled.", True


class RemoteFile(io.RawIOBase):
    """A file that is read in ranges, so that zipfile can take one member out of a large wheel."""

    def __init__(self, web: Web, url: str) -> None:
        self._web, self._url, self._position, self._size = web, url, 0, 0
        self._range(0, 1)  # learns the size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        size = left if size is None or size < 0 else min(size, left)
        data = self._range(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def _range(self, start: int, size: int) -> bytes:
        def read(response: requests.Response) -> bytes:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code != 206 or not total.isdigit():
                raise io.UnsupportedOperation("the server does not send ranges")
            self._size = int(total)
            return response.content

        headers = {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        return self._web.fetch(self._url, read, headers=headers)
