"""The keywords that the Python calls share, and their conversion to Options."""

import os
from collections.abc import Collection, Sequence
from typing import Literal, TypedDict

from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.versions import parse_version
from torch_repro._intake.opening import is_url
from torch_repro._script.options import BackendName, Options, make_options

AnyPath = str | os.PathLike[str]


class Keywords(TypedDict, total=False):
    """Each is the flag of the same name; `requirements` is --with, and `extras` is --extra."""

    expect: str
    expect_output: str
    expect_hang: bool
    repeat: int
    cuda_as_cpu: bool
    requirements: Sequence[str]
    arguments: Sequence[str]
    command: Sequence[str]
    extras: Sequence[str]
    env: Sequence[str]
    data: Sequence[AnyPath]
    network: bool
    unconfined: bool
    yes: bool
    device: Literal["cpu", "cuda", "emulated-cuda"]
    backend: BackendName
    channel: Literal["nightly", "test"]
    python_version: str
    cuda: str
    timeout: float
    memory: int
    max_download: int
    index_url: str
    refresh: bool
    whole: bool
    jobs: int


def versions(**given: str | None) -> dict[str, Version]:
    return {name: parse_version(text, name) for name, text in given.items() if text is not None}


def refuse_keywords(names: Collection[str]) -> None:
    if names:
        raise TypeError(f"unexpected keyword argument {min(names)!r}")


def check(paths: Sequence[AnyPath], keywords: Keywords, **more: object) -> Options:
    refuse_keywords(keywords.keys() - Keywords.__annotations__.keys())
    arguments = [os.fspath(path) for path in paths]
    if any(map(is_url, arguments)):
        raise InputError("Code from a URL should be read first.", "Save it with `torch-repro new`.")
    for name in ("env", "data", "arguments", "command"):
        if isinstance(keywords.get(name), str):
            raise InputError(f"{name} is a string.", "Give a list.")
    given = {**keywords, "arguments": arguments, "env": list(keywords.get("env", ()))}
    given["script_arguments"] = keywords.get("arguments", ())
    given["data"] = [os.fspath(data) for data in keywords.get("data", ())]
    if "command" in keywords:
        given |= {"project": arguments[0], "arguments": keywords["command"]}
    return make_options(given | more)


def listed(releases: Sequence[str]) -> list[Version]:
    if isinstance(releases, str):
        raise InputError("releases is a string.", "Give a list.")
    return [parse_version(text, "One of releases") for text in releases]
