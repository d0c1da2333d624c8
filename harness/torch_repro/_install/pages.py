"""Reading one project's files from a page of an index, or from a folder."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename

from torch_repro._install.http import BadResponseError
from torch_repro._install.spec import File

Page = dict[File, str]
"""A project's files on one index, and their URLs."""


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def read_page(response: requests.Response, project: str) -> Page:
    if not response.ok:
        return {}
    try:
        page = pypi_simple.ProjectPage.from_response(response, project)
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise BadResponseError("something other than an index page") from error
    if not page.packages and b"<form" in response.content.lower():
        raise BadResponseError("a login page in place of an index page")
    return _files_on(page)


def read_folder(path: Path, project: str) -> Page:
    """A folder of files, or an HTML page on this machine."""
    html = path if path.is_file() else path / "index.html"
    if html.is_file():
        page = pypi_simple.ProjectPage.from_html(project, html.read_bytes(), html.as_uri())
        return _files_on(page)
    return {File(f.name, size=f.stat().st_size): f.as_uri() for f in sorted(path.glob("*.*"))}


def _files_on(page: pypi_simple.ProjectPage) -> Page:
    return {
        File(
            filename=package.filename,
            sha256=package.digests.get("sha256", "").lower(),
            size=package.size or 0,
            uploaded=package.upload_time.date() if package.upload_time else None,
            yanked=package.is_yanked,
            requires_python=package.requires_python or "",
        ): package.url
        for package in page.packages
    }


def belongs(file: File, project: str) -> bool:
    try:
        return "/" not in file.filename and file.project == project
    except (InvalidWheelFilename, InvalidSdistFilename):
        return False


def of_variant(page: Page, variant: str, root: str) -> Page:
    """A page of PyTorch's index, whose folder names the variant of a file that has no suffix.

    Each such page also lists the files that lie in the index's `root`, which are of no variant.
    """
    root_path = urlsplit(root).path.rstrip("/")
    named = {}
    for file, url in page.items():
        if file.variant:
            named[file] = url
        elif urlsplit(url).path.rpartition("/")[0] != root_path:
            named[replace(file, folder=variant)] = url
    return named
