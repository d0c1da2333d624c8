"""The text of a GitHub issue or of a Discourse post."""

import os
import queue
import re
import threading
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import msgspec
import requests
import truststore

from harness.core.errors import InputError, NetworkError, ReproError
from harness.intake.text import LIMIT, refuse_large
from harness.packages.sources import host_of, without_login

SECONDS = 20.0
"""The longest that a whole request may take."""

_ISSUE = re.compile(r"/([\w.-]+/[\w.-]+)/(?:issues|pull)/(\d+)/?")
_TOPIC = re.compile(r"(.*?)/t/(?:(?!\d+/)([^/]+)/)?(\d+)(?:/(\d+))?/?")
_SAVE = "save the report's text to a file and give that."


@dataclass(frozen=True)
class Page:
    data: bytes
    address: str
    """Without a login or a query, which may be secret."""
    title: str


class _Issue(msgspec.Struct):
    body: str | None
    title: str = ""


def fetch(url: str) -> Page:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError("That address is not a valid URL.", "Copy it again.") from None
    address = without_login(parts._replace(query="").geturl())
    api = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
    is_github = parts.hostname in ("github.com", "www.github.com", urlsplit(api).hostname)
    if is_github and (issue := _ISSUE.fullmatch(parts.path)):
        comment = re.fullmatch(r"issuecomment-(\d+)", parts.fragment)
        item = f"comments/{comment[1]}" if comment else issue[2]
        page = _issue(f"{api}/repos/{issue[1]}/issues/{item}", address)
    elif topic := _TOPIC.fullmatch(parts.path):
        raw = f"{parts.scheme}://{parts.netloc}{topic[1]}/raw/{topic[3]}/{topic[4] or 1}"
        page = Page(_get(raw, {}, address), address, unquote(topic[2] or "").replace("-", " "))
    else:
        raise InputError(
            f"{address} is neither a GitHub issue nor a forum topic.", _SAVE.capitalize()
        )
    if not page.data.strip():
        raise InputError(f"{address} has no text.", "Link to the reply that holds the code.")
    return page


def _issue(url: str, address: str) -> Page:
    headers = {"Accept": "application/vnd.github+json"}
    if token := os.environ.get("GITHUB_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("GITHUB_TOKEN is not a token.", "Correct it, or unset it.")
        headers["Authorization"] = f"Bearer {token}"  # requests drops it if sent to another host
    try:
        issue = msgspec.json.decode(_get(url, headers, address), type=_Issue)
    except (msgspec.DecodeError, UnicodeError):
        raise NetworkError(
            f"{host_of(url)} sent something other than an issue.", f"Try again, or {_SAVE}"
        ) from None
    return Page((issue.body or "").encode(), address, issue.title)


def _get(url: str, headers: dict[str, str], address: str) -> bytes:
    """A socket's timeout starts again with every byte, so the deadline is kept from outside."""
    answers = queue.SimpleQueue[bytes | ReproError]()

    def work() -> None:
        try:
            answers.put(_download(url, headers, address))
        except ReproError as error:
            answers.put(error)

    truststore.inject_into_ssl()
    threading.Thread(target=work, daemon=True).start()
    try:
        answer = answers.get(timeout=SECONDS)
    except queue.Empty:
        cause = f"{host_of(url)} did not answer within {SECONDS:g} seconds."
        raise NetworkError(cause, f"Try again, or {_SAVE}") from None
    if isinstance(answer, ReproError):
        raise answer
    return answer


def _download(url: str, headers: dict[str, str], address: str) -> bytes:
    host, data = host_of(url), bytearray()
    headers = {"User-Agent": "torch-repro", **headers}
    try:
        with requests.get(url, headers=headers, timeout=2 * SECONDS, stream=True) as response:
            _refuse_failure(response, host, address, is_github="Accept" in headers)
            for chunk in response.iter_content(LIMIT // 32):
                data += chunk
                refuse_large(len(data), address)
    except requests.exceptions.SSLError:
        step = f"Name its authority in REQUESTS_CA_BUNDLE, or {_SAVE}"
        raise NetworkError(f"The certificate of {host} is not trusted.", step) from None
    except (OSError, ValueError):  # those of requests are among them
        step = f"Check the network, or {_SAVE}"
        raise NetworkError(f"Cannot reach {host}, or the connection broke.", step) from None
    if re.match(rb"(?i)\s*<(!doctype html|html)", data[:200]):
        cause = f"{host} sent a web page in place of the report, perhaps to ask for a login."
        raise NetworkError(cause, _SAVE.capitalize())
    return bytes(data)


def _refuse_failure(response: requests.Response, host: str, address: str, is_github: bool) -> None:
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    spent = response.headers.get("X-RateLimit-Remaining") == "0"
    if status == 429 or (status == 403 and (spent or wait)):
        when = f"in {wait} seconds" if wait.isdigit() else "later"
        token = "set GITHUB_TOKEN, " * is_github
        raise NetworkError(
            f"The rate limit of {host} has been reached.", f"Try again {when}, {token}or {_SAVE}"
        )
    if status in (404, 410):
        raise InputError(
            f"{address} does not exist, or is private.", f"Check the address, or {_SAVE}"
        )
    if status in (401, 403):
        step = f"Check GITHUB_TOKEN, or {_SAVE}" if is_github else _SAVE.capitalize()
        raise InputError(f"{host} refused access to {address} ({status}).", step)
    if not response.ok:
        raise NetworkError(f"{host} answered {status} {response.reason}.", f"Try again, or {_SAVE}")
