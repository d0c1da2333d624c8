"""The keys of version 1, computed from the fields that keys.py gives a record today.

Version 1 grew by parts that counted only when they were set, so one formula finds the records of
all its releases. Users' caches hold these keys: change no word of them, and no order.
"""

import ast
from collections.abc import Mapping
from functools import cache
from typing import Any

from torch_repro._common.files import fingerprint, shipped
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

Fields = Mapping[str, Any]


def resolution(fields: Fields) -> str:
    wheels = [_without_unset(wheel, "folder") for wheel in fields["wheels"]]
    build = _without_unset(fields["build"], "broken_variants", "emulated")
    key = fingerprint(fields["index"], fields["local_wheels"], wheels, build, fields["needs"])
    return f"{key}-makeshift" if fields["during_outage"] else key


def outcome(fields: Fields) -> str | None:
    """Returns None if the back end has changed since in a way that could change an outcome."""
    if fields["environment"]["revision"] != 1:
        return None
    environment = _environment(fields["environment"])
    parts = [fields["script"], environment, fields["limits"], fields["trial"]]
    if fields["expect_hang"]:
        parts.append("hangs are not tried again")
    if fields["env"] or fields["data"] is not None or fields["network"]:
        parts += [fields["env"], fields["secrets"], fields["data"] or [], fields["network"]]
    if fields["arguments"]:
        parts.append({"arguments": fields["arguments"]})
    if fields["keep"]:
        parts.append(fields["keep"])
    if fields["watcher"]:
        parts.append(fields["watcher"])
    if fields["edited_source"] is not None:
        parts.append({"source": fields["edited_source"]})
    if fields["checks"] is not None:
        parts.append("it notes its checks")
    if fields["unconfined"]:
        parts.append("unconfined")
    return fingerprint(*parts)


def may_be_misjudged(repro: Repro, outcome: Outcome) -> bool:
    """Whether version 1 may have wrongly stored that a script never reached its check.

    It took all of `assert hasattr(...) and x == 1` for a guard, and gradcheck for no check.
    """
    if outcome.origin != "api" and outcome.name != "skipped":
        return False
    conditions = (node.test for node in ast.walk(repro.tree) if isinstance(node, ast.Assert))
    return "gradcheck" in repro.source or any(isinstance(c, ast.BoolOp) for c in conditions)


def _environment(fields: Fields) -> str:
    python, wheels, extras, *emulator = fields["contents"].values()
    machine = (fields["host"], fields["gpu"], fields["tuning"])
    if fields["backend"] == "venv":
        contents = fingerprint(python, wheels, *extras.items(), *emulator)
        return fingerprint("venv", contents, (fields["system"], *machine))
    image = (_first_dockerfile(), fields["compiler"], fields["system"])
    return fingerprint("docker", fingerprint(*image, python, wheels, extras, *emulator), *machine)


@cache
def _first_dockerfile() -> bytes:
    return shipped("images/Dockerfile.v1").read_bytes()


def _without_unset(fields: Fields, *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or name not in names}
