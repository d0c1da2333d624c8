"""Ranges of a wheel, fetched in pieces while the earlier ones are being unpacked.

A cut connection then costs one piece. Some mirrors also answer a short range at once, but take
seconds to start on a long one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import requests

from harness.core.errors import UnavailableError
from harness.core.threads import in_order
from harness.packages.http import BadResponseError, HttpClient, bad_response
from harness.packages.index import local_path

_PIECE = 1 << 22
_CHUNK = 1 << 18
"""A piece is held in chunks, since reading and inflating copy whatever they are given."""
_PARALLEL_REQUESTS = 4


class NoRangesError(Exception):
    """This wheel cannot be had in parts from this index. The whole of it may still install."""


class Stream:
    """A range as it arrives."""

    def __init__(self, chunks: Iterator[bytes], position: int) -> None:
        self._chunks = chunks
        self._position = position
        self._rest = memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            if not self._rest:
                self._rest = memoryview(next(self._chunks, b""))
            if not self._rest:
                raise BadResponseError("less than was asked for")
            part, self._rest = self._rest[:size], self._rest[size:]
            self._position += len(part)
            size -= len(part)
            yield part

    def read(self, size: int) -> bytes:
        return b"".join(self.take(size))

    def skip_to(self, position: int) -> None:
        for _ in self.take(position - self._position):
            pass


class Download:
    """Reads ranges of one wheel. `report` is given the bytes received, and those expected."""

    def __init__(self, http: HttpClient, url: str, report: Callable[[int, int], None]) -> None:
        self._http = http
        self._url = url
        self._report = report
        self._received = self._expected = 0

    @contextmanager
    def open(self, ranges: Sequence[range]) -> Iterator[list[Stream]]:
        """A stream for each range, to be read in turn and to its end.

        The block raises BadResponseError if what it reads is corrupt.
        """
        self._expected += sum(map(len, ranges))
        pieces = [piece for span in ranges for piece in _split(span, _PIECE)]
        path = local_path(self._url)
        fetch = partial(_read, path) if path else self._request
        try:
            with closing(in_order(fetch, pieces, _PARALLEL_REQUESTS)) as contents:
                chunks = map(self._count, chain.from_iterable(contents))
                yield [Stream(chunks, span.start) for span in ranges]
        except BadResponseError as error:
            if path:
                raise UnavailableError(f"{path} is corrupt.") from None
            raise bad_response(self._url, error) from None

    def _request(self, piece: range) -> list[bytes]:
        span = f"{piece[0]}-{piece[-1]}"

        def read(response: requests.Response) -> list[bytes]:
            if response.status_code != 206:
                raise NoRangesError("the server does not send ranges")
            if not response.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
                raise BadResponseError("another range than was asked for")
            chunks = list(response.iter_content(_CHUNK))
            if sum(map(len, chunks)) != len(piece):
                raise BadResponseError("more or less than was asked for")
            return chunks

        return self._http.get_range(self._url, span, read)

    def _count(self, chunk: bytes) -> bytes:
        self._received += len(chunk)
        self._report(self._received, self._expected)
        return chunk


def _split(span: range, size: int) -> list[range]:
    return [span[at : at + size] for at in range(0, len(span), size)]


def _read(path: Path, piece: range) -> list[bytes]:
    try:
        with path.open("rb") as source:
            source.seek(piece.start)
            return [source.read(len(chunk)) for chunk in _split(piece, _CHUNK)]
    except FileNotFoundError:
        raise UnavailableError(f"{path} is missing.") from None
