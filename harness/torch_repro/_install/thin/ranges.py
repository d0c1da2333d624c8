"""Ranges of a wheel, fetched in pieces while the earlier ones are being unpacked.

With short pieces, a cut connection loses little. Some mirrors also answer a short range at once,
but take seconds to start on a long one.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain

import requests

from torch_repro._common.errors import TransientError, UnavailableError
from torch_repro._common.threads import check_cancelled, in_order
from torch_repro._install.http import NETWORK_STEP, BadResponseError, HttpClient
from torch_repro._install.sources import host_of, local_path

_PARALLEL_REQUESTS = 4
_PIECE = 1 << 22
_CHUNK = 1 << 18
"""A piece is held in chunks, since reading and inflating copy whatever they are given."""


class NoRangesError(Exception):
    """This wheel cannot be had in parts from this index. The whole of it may still install."""


class Stream:
    """A range as it arrives."""

    def __init__(self, chunks: Iterator[bytes | memoryview], position: int) -> None:
        self._chunks = chunks
        self._position = position
        self._rest = memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            check_cancelled()
            if not self._rest:
                self._rest = memoryview(next(self._chunks, b""))
            if not self._rest:
                raise BadResponseError("less than was asked for")
            chunk, self._rest = self._rest[:size], self._rest[size:]
            self._position += len(chunk)
            size -= len(chunk)
            yield chunk

    def read(self, size: int) -> bytes:
        return b"".join(self.take(size))

    def skip_to(self, position: int) -> None:
        for _ in self.take(position - self._position):
            pass


Unpack = Callable[[range, Stream], None]
"""Reads one range, and raises BadResponseError if it is corrupt."""


class Download:
    """Reads ranges of one wheel. `report` is given the bytes received, and those expected."""

    def __init__(self, http: HttpClient, url: str, report: Callable[[int, int], None]) -> None:
        self._http = http
        self._url = url
        self._path = local_path(url)
        self._report = report
        self._lock = threading.Lock()
        self._received = self._expected = 0

    def read(self, ranges: Sequence[range], unpack: Unpack) -> None:
        """A failure starts it over, one request at a time: a server may limit connections."""
        with suppress(BadResponseError, TransientError):
            self._read_once(ranges, unpack, _PARALLEL_REQUESTS)
            return
        try:
            self._read_once(ranges, unpack, workers=1)
        except BadResponseError as error:
            if self._path:
                raise UnavailableError(f"{self._path} is corrupt.") from None
            raise TransientError(f"{host_of(self._url)} sent {error}.", NETWORK_STEP) from None

    def _read_once(self, ranges: Sequence[range], unpack: Unpack, workers: int) -> None:
        self._expected = self._received + sum(map(len, ranges))
        pieces = [piece for span in ranges for piece in _split(span, _PIECE)]
        with closing(in_order(self._fetch, pieces, workers)) as fetched:
            chunks = chain.from_iterable(fetched)
            for span in ranges:
                stream = Stream(chunks, span.start)
                unpack(span, stream)
                stream.skip_to(span.stop)  # so that the next chunk starts the next range

    def _fetch(self, piece: range) -> list[memoryview]:
        span = f"{piece[0]}-{piece[-1]}"

        def collect(chunks: Iterable[bytes]) -> list[memoryview]:
            return list(map(self._count, Stream(iter(chunks), piece.start).take(len(piece))))

        def read(response: requests.Response) -> list[memoryview]:
            if response.status_code != 206:
                raise NoRangesError("the server does not send ranges")
            if not response.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
                raise BadResponseError("another range than was asked for")
            return collect(response.iter_content(_CHUNK))

        if self._path is None:
            return self._http.get_range(self._url, span, read)
        try:
            with self._path.open("rb") as source:
                source.seek(piece.start)
                return collect(source.read(len(chunk)) for chunk in _split(piece, _CHUNK))
        except FileNotFoundError:
            raise UnavailableError(f"{self._path} is missing.") from None

    def _count(self, chunk: memoryview) -> memoryview:
        with self._lock:
            self._received += len(chunk)
            self._report(self._received, max(self._received, self._expected))
        return chunk


def _split(span: range, size: int) -> list[range]:
    return [span[at : at + size] for at in range(0, len(span), size)]
