"""Small facts that outlive environments: outcomes, resolutions and index listings."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from harness.store.files import write_atomically

T = TypeVar("T")


class Records(Generic[T]):
    """One JSON file for each key. A damaged file reads as absent, since it can be made again."""

    def __init__(self, folder: Path, kind: type[T]) -> None:
        self._folder, self._kind = folder, kind

    def get(self, key: str) -> T | None:
        try:
            return msgspec.json.decode((self._folder / f"{key}.json").read_bytes(), type=self._kind)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def put(self, key: str, value: T) -> None:
        write_atomically(self._folder / f"{key}.json", msgspec.json.encode(value), durable=False)

    def remove(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)
