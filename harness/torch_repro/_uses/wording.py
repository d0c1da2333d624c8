"""Say what was lost, and what to do about it."""

from packaging.version import Version

from torch_repro._api.lifetime import Removal, Status
from torch_repro._api.record import Record
from torch_repro._uses.sites import Need, Use

# The record cannot say what these stood for, and they are what old code lacks most often.
_PLAIN_PYTHON = {
    "torch._six.container_abcs": "collections.abc",
    "torch._six.int_classes": "int",
    "torch._six.string_classes": "(str, bytes)",
    "torch._six.queue": "queue",
}


def describe(
    use: Use, need: Need, removal: Removal, record: Record, target: Version
) -> tuple[str, str, str]:
    """Return a name for what was lost, a message and a next step."""
    name = use.name.removesuffix(".__init__")
    release = f"torch {removal.release}"
    if name.startswith("torchvision"):
        release = f"torchvision {record.torchvision(removal.release)}, which goes with {release}"
    if parameter := need.keyword or _dropped_parameter(use, need, removal, record):
        manner = "" if need.keyword else ", which this call gives by position,"
        message = f"`{name}` lost its parameter `{parameter}`{manner} in {release}."
        name, step = f"{name}({parameter})", f"Leave out the argument for `{parameter}`."
    elif need.positionals:
        message = f"`{name}` takes fewer positional arguments than these since {release}."
        name, step = f"{name}(...)", "Pass the last arguments by name."
    elif removal.status is Status.RAISES:
        message, step = f"`{name}` only raises an error since {release}.", "Replace the call."
    else:
        name = removal.missing or name
        message, step = f"`{name}` was removed in {release}.", "Replace it."
        if plain := _PLAIN_PYTHON.get(use.name):
            step = f"Use `{plain}` in place of `{use.name}`."
        elif similar := _similar_name(use.name, removal, record, target):
            step = f"See whether `{similar}` can replace it."
    if removal.advice:
        step = f"Torch says: {removal.advice.rstrip('.')}."
    step += f" Torch {removal.last_present} still has it"
    step += f", and {removal.returns_in} has it again." if removal.returns_in else "."
    return name, message, step


def _dropped_parameter(use: Use, need: Need, removal: Removal, record: Record) -> str:
    """Return the parameter that a positional argument was given for, if it is gone."""
    if not need.positionals:
        return ""
    found = record.lifetime(use.name).found
    old, new = (
        found[release].parameters or () for release in (removal.last_present, removal.release)
    )
    return next((name for name in old[: need.positionals] if name not in new), "")


def _similar_name(name: str, removal: Removal, record: Record, target: Version) -> str:
    """Find a like thing that was made public or private, or that lies above a removed module."""
    *owners, last = parts = name.split(".")
    candidates = []
    for number, part in enumerate(parts[1:], start=1):
        other = part[1:] if part.startswith("_") else f"_{part}"
        candidates.append([*parts[:number], other, *parts[number + 1 :]])
    if removal.missing != name:
        candidates += [[*owners[:count], last] for count in range(len(owners) - 1, 0, -1)]
    kind = record.lifetime(name).at(removal.last_present).kind
    for candidate in map(".".join, candidates):
        found = record.lifetime(candidate).at(target)
        if found.status is Status.PRESENT and found.kind == kind:
            return candidate
    return ""
