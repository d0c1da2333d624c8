"""Reading an index's page, in JSON or HTML.

pypi-simple takes a third of a second to import, so it is loaded for HTML and odd JSON alone.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urljoin

import msgspec
import requests

from harness.packages.files import File

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

Page = dict[File, str]
"""Files and their addresses."""

_JSON = "application/vnd.pypi.simple.v1+json"
ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"


class _Link(msgspec.Struct, rename="kebab"):
    """A file on a JSON page, under the names that pypi-simple gives its parts."""

    filename: str
    url: str
    digests: dict[str, str] = msgspec.field(name="hashes")
    size: int | None = None
    upload_time: datetime | None = None
    yanked: bool | str = False
    requires_python: str | None = None

    @property
    def is_yanked(self) -> bool:
        return self.yanked is not False


class _Meta(msgspec.Struct, rename="kebab"):
    api_version: Annotated[str, msgspec.Meta(pattern=r"^1\.")]


class _Links(msgspec.Struct):
    meta: _Meta
    files: list[_Link]


def default_index() -> str:
    """pypi-simple's, read from its source where that is possible."""
    spec = find_spec("pypi_simple")
    source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
    if found := re.search(rb'^PYPI_SIMPLE_ENDPOINT\b.* = "(\S+)"$', source, re.MULTILINE):
        return found[1].decode()
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def read_response(response: requests.Response, project: str) -> Page:
    """Raises ValueError if it is no index page."""
    if response.headers.get("Content-Type", "").partition(";")[0].strip().lower() == _JSON:
        with suppress(msgspec.DecodeError):
            return _listed(msgspec.json.decode(response.content, type=_Links).files, response.url)
    from pypi_simple import ProjectPage, UnsupportedContentTypeError, UnsupportedRepoVersionError

    try:
        return _listed(ProjectPage.from_response(response, project).packages)
    except (UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise ValueError(error) from None


def read_folder(path: Path, project: str) -> Page:
    """A folder of files, or an HTML page on this machine."""
    if (html := path if path.is_file() else path / "index.html").is_file():
        from pypi_simple import ProjectPage

        return _listed(ProjectPage.from_html(project, html.read_bytes(), html.as_uri()).packages)
    return {File(f.name, size=f.stat().st_size): f.as_uri() for f in sorted(path.glob("*.*"))}


def _listed(packages: Iterable["_Link | DistributionPackage"], base: str = "") -> Page:
    """Absolute addresses skip urljoin, which would double the time that a page takes."""
    return {
        File(
            package.filename,
            package.digests.get("sha256", "").lower(),
            package.size or 0,
            package.upload_time.date() if package.upload_time else None,
            package.is_yanked,
            package.requires_python or "",
        ): package.url if package.url.startswith("https://") else urljoin(base, package.url)
        for package in packages
    }
