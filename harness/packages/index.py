"""The package indexes: which releases exist, and the files of each."""

import sys
import threading
import time
import zipfile
from collections import defaultdict
from dataclasses import replace
from email.parser import HeaderParser
from fnmatch import fnmatch
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename
from packaging.version import Version

from harness.cache import Cache
from harness.core.errors import NetworkError
from harness.core.progress import Progress
from harness.core.threads import cancellable_lock
from harness.files import fingerprint
from harness.packages.files import File
from harness.packages.pages import ACCEPT, Page, read_folder, read_response
from harness.packages.sources import Sources, without_login
from harness.packages.web import GarbledError, RemoteFile, Web

_FORGET_OUTAGE_SECONDS = 6 * 3600


class Index:
    def __init__(self, sources: Sources, cache: Cache, progress: Progress, refresh: bool) -> None:
        self.sources, self.web = sources, Web(sources)
        self.key = fingerprint(
            [without_login(url) for url in (*sources.find_links, *sources.indexes)]
        )
        self._progress = progress
        self._listings = cache.records("listings", list[File])
        self._members = cache.records("members", str)
        self._outages = cache.records("outages", float)
        self._outage_key = fingerprint(without_login(sources.pytorch or ""))
        if refresh:
            self._outages.remove(self._outage_key)
        self._pages: dict[tuple[str, str], Page] = {}
        self._variants: dict[str, dict[str, list[File]]] = {}
        self._asking: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def releases(self) -> dict[Version, list[File]]:
        """The wheels of every final release of torch, oldest first. Offline, those last seen."""
        stored = self._listings.get(self.key)
        try:
            pages = self._pages_of("torch", impatient=bool(stored))
            files = [f for page in pages for f in page if f.is_wheel and self._is_wanted(f)]
            if not files:
                raise NetworkError(
                    "The package index lists no wheel of torch.",
                    "Check --index-url and your pip settings; an index's URL ends like /simple.",
                )
        except NetworkError as error:
            if not stored:
                raise
            self._progress.note(f"{error} Working from the releases that were listed last time.")
            files = stored
        if files != stored:
            self._listings.put(self.key, files)
        releases = defaultdict(list)
        for file in files:
            releases[file.release].append(file)
        return dict(sorted(releases.items()))

    def _is_wanted(self, torch: File) -> bool:
        """A channel's page may also list builds that are not of its variant."""
        if channel := self.sources.channel:
            return torch.variant == channel.rpartition("/")[2] or sys.platform == "darwin"
        return not torch.version.is_prerelease

    def files(self, project: str) -> list[File]:
        """A project's files. Each version comes from the first index that has it."""
        found: list[File] = []
        for page in self._pages_of(project):
            taken = {file.version for file in found}
            found += [file for file in page if file.version not in taken]
        return found

    def variant_files(self, project: str, variant: str) -> list[File]:
        """One variant's wheels, from the user's indexes and then from PyTorch's own."""
        if project not in self._variants:
            variants = defaultdict(list)
            for file in filter(attrgetter("is_wheel"), self.files(project)):
                variants[file.variant].append(file)
            self._variants[project] = variants
        theirs = self._pytorch_page(project, variant)
        ours = self._variants[project].get(variant, ())
        return [*ours, *(file for file in theirs if file.is_wheel and file.variant == variant)]

    def pytorch_is_down(self) -> bool:
        self._pytorch_page("torch", "cpu")
        return self._is_down()

    def _is_down(self) -> bool:
        return time.time() - (self._outages.get(self._outage_key) or 0) < _FORGET_OUTAGE_SECONDS

    def address(self, file: File) -> str | None:
        """Where to download a file; None if no index offers it now."""
        for page in [*self._pages_of(file.project), self._pytorch_page(file.project, file.variant)]:
            for listed, url in page.items():
                if (listed.filename, listed.sha256) == (file.filename, file.sha256):
                    return url
        return None

    def stamped(self, file: File) -> File:
        if file.sha256 or not (url := self.address(file)):
            return file
        if path := local_path(url):
            return replace(file, stamp=_local_stamp(path))
        names = ("ETag", "Last-Modified", "Content-Length")
        seen = self.web.fetch(url, lambda response: [response.headers.get(name) for name in names])
        return replace(file, stamp=fingerprint(seen))

    def local_state(self) -> list[str]:
        """Changes when a wheel is rebuilt into a find-links folder."""
        folders = filter(None, map(local_path, self.sources.find_links))
        return [_local_stamp(path) for folder in folders for path in sorted(folder.glob("*.*"))]

    def requirements(self, wheel: File) -> list[Requirement] | None:
        """None if its metadata cannot be read."""
        if (metadata := self.read_member(wheel, "*.dist-info/METADATA")) is None:
            return None
        return list(
            map(Requirement, HeaderParser().parsestr(metadata).get_all("Requires-Dist", []))
        )

    def read_member(self, wheel: File, pattern: str) -> str | None:
        """One file out of a wheel, without downloading the rest. None if that cannot be done."""
        key = fingerprint(wheel.filename, wheel.sha256 or self.key, pattern)
        if (text := self._members.get(key)) is None and (url := self.address(wheel)):
            try:
                with zipfile.ZipFile(local_path(url) or RemoteFile(self.web, url)) as archive:
                    names = [name for name in archive.namelist() if fnmatch(name, pattern)]
                    text = archive.read(names[0]).decode(errors="replace") if names else ""
            except (OSError, zipfile.BadZipFile):
                return None
            self._members.put(key, text)
        return text

    def _pages_of(self, project: str, impatient: bool = False) -> list[Page]:
        """The project's page on each of the user's sources, in their order of priority."""
        if (channel := self.sources.channel) and project in ("torch", "torchvision"):
            return [self._page(f"{channel}/{project}/", project, (403, 404), impatient)]
        pages = [self._page(url, project, (404,), impatient) for url in self.sources.find_links]
        for root in self.sources.indexes:
            # PyTorch's index, a common extra, answers 403 for what it lacks.
            absent = (404,) if root == self.sources.default else (403, 404)
            pages.append(self._page(f"{root.rstrip('/')}/{project}/", project, absent, impatient))
        return pages

    def _pytorch_page(self, project: str, variant: str) -> Page:
        if not variant or not (root := self.sources.pytorch):
            return {}
        url = f"{root.rstrip('/')}/{variant}/{project}/"
        with cancellable_lock(self._asking[self._outage_key]):
            try:
                if not self._is_down():
                    return self._page(url, project, (403, 404), impatient=True)
            except NetworkError as error:
                self._outages.put(self._outage_key, time.time())
                self._progress.note(f"{error} Using the default index's larger builds instead.")
        return self._pages.get((url, project), {})

    def _page(self, url: str, project: str, absent: tuple[int, ...], impatient: bool) -> Page:
        def read(response: requests.Response) -> Page:
            if not response.ok:
                return {}
            try:
                page = read_response(response, project)
            except ValueError:
                raise GarbledError("something other than an index page") from None
            if not page and b"<form" in response.content.lower():
                raise GarbledError("a login page in place of an index page")
            return page

        with cancellable_lock(self._asking[url]):
            if (url, project) not in self._pages:
                if path := local_path(url):
                    page = read_folder(path, project)
                else:
                    headers = {"Accept": ACCEPT}
                    page = self.web.fetch(
                        url, read, headers=headers, accept=absent, impatient=impatient
                    )
                self._pages[url, project] = {f: page[f] for f in page if _belongs(f, project)}
        return self._pages[url, project]


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def _local_stamp(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""


def _belongs(file: File, project: str) -> bool:
    try:
        return "/" not in file.filename and file.project == project
    except (InvalidWheelFilename, InvalidSdistFilename):
        return False
