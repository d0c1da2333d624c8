"""Read and edit a script's optional PEP 723 header."""

import re
import tomllib
from typing import Annotated, Final, Literal

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torch_repro._common.errors import InputError
from torch_repro._common.versions import parse_version

Device = Literal["cpu", "cuda", "emulated-cuda"]
EMULATED: Final = "emulated-cuda"
MOST_REPEATS = 1000
SIGNATURES = ("expect", "expect_output", "expect_hang")
"""A signature says what the bug looks like. About and Options have a field for each kind."""


class Edit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    old: str
    new: str


class About(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """The header's [tool.torch-repro] table describes the bug."""

    title: str = ""
    source: str = ""
    expect: str | None = None
    expect_output: str | None = None
    expect_hang: bool = False
    repeat: Annotated[int, msgspec.Meta(ge=1, le=MOST_REPEATS)] = 1
    stand_in: bool = False  # it is a CUDA script that --cuda-as-cpu has mapped to the CPU
    untrusted: bool = False  # it is a report's code, and may not read the user's files
    seen_on: str | None = None
    devices: tuple[Literal["cpu", "cuda"], ...] = ("cpu", "cuda")
    error: str = ""  # it is quoted from the report, and no release may word it so
    # These are a report's passages. A run that agrees with them decides what the bug is.
    quotes: tuple[str, ...] | None = None
    intended_error: str = ""  # with expect-output, a run that ends in this error has passed
    kind: Literal["bug", "limitation", "change", "mistake", "control"] | None = None
    cause: str = ""
    workaround: str = ""
    workaround_edit: Edit | None = None

    def runs_on(self, device: Device) -> bool:
        return ("cuda" if device == EMULATED else device) in self.devices


class _Tools(msgspec.Struct, frozen=True, rename="kebab"):
    torch_repro: About = About()


class Header(msgspec.Struct, frozen=True, rename="kebab"):
    dependencies: tuple[str, ...] = ()
    requires_python: str = ""
    tool: _Tools = _Tools()


def parse_header(source: str, name: str) -> Header:
    """Read and check the header of the script called `name`."""
    try:
        header = msgspec.convert(tomllib.loads(_header_toml(source)), Header)
        SpecifierSet(header.requires_python)
    except (ValueError, msgspec.ValidationError, InvalidSpecifier) as error:
        keys = ", ".join(About.__struct_encode_fields__)
        raise InputError(
            f"The header of {name} is broken: {error}",
            f"It is TOML between '# /// script' and '# ///'. [tool.torch-repro] takes: {keys}.",
        ) from None
    about = header.tool.torch_repro
    for dependency in header.dependencies:
        parse_requirement(dependency, f"A dependency of {name}")
    check_signature(about, "{} in " + name)
    if about.seen_on is not None:
        parse_version(about.seen_on, f"seen-on in {name}")
    edit = about.workaround_edit
    if edit and not (edit.old and edit.old in split_header(source)[1]):
        raise InputError(
            f"workaround-edit in {name} replaces {edit.old!r}, which its code does not hold.",
            "Make `old` a piece of the code below the header.",
        )
    return header


def check_signature(about: About, origin: str) -> None:
    """Refuse two signatures, or a bad pattern.

    `origin` tells the user where a key was given, with {} in place of the key.
    """
    given = [key.replace("_", "-") for key in SIGNATURES if getattr(about, key)]
    where = {key: origin.replace("{}", key, 1) for key in given}
    if len(where) > 1:
        raise InputError(f"{' and '.join(where.values())} name two bugs.", "Choose one.")
    if about.expect:
        _parse_pattern(about.expect, where["expect"])
    if about.expect_output:
        flag = where["expect-output"]
        if _parse_pattern(about.expect_output, flag).search(""):
            raise InputError(f"{flag} matches any output.", "Give some text to look for.")


def split_header(source: str) -> tuple[str, str]:
    """Split a script into its opening comments, up to the header's end, and the code below."""
    match = re.match(r"(?:#.*\n|[ \t]*\n)*?# /// script *\n(?:#.*\n)*?# /// *(?:\n|$)", source)
    return (match[0], source[match.end() :]) if match else ("", source)


def find_header(source: str) -> tuple[str, str, str]:
    """Split a script into the text above its header, the header, and the text below."""
    match = re.search(r"(?m)^# /// script[ \t]*\n(?:#.*\n)*?# ///[ \t]*(?:\n|\Z)", source)
    return (source[: match.start()], match[0], source[match.end() :]) if match else ("", "", source)


def with_edit(source: str, edit: Edit) -> str:
    """Apply a workaround to a script, and remove the bug's description from its header."""
    above, header, code = find_header(source)
    header = re.sub(r"(?s)# \[tool\.torch-repro.*(?=# ///)", "", header)
    if not split_header(source)[0]:  # there is code above the header too
        above = above.replace(edit.old, edit.new)
    return above + header + code.replace(edit.old, edit.new)


def _header_toml(source: str) -> str:
    """Return the header's TOML, padded so that its line numbers match the script's."""
    lines = [line.rstrip() for line in source.split("\n")]
    starts = [number for number, line in enumerate(lines, 1) if line == "# /// script"]
    if not starts:
        return ""
    if len(starts) > 1:
        raise ValueError(f"a second header starts on line {starts[1]}")
    toml = [""] * starts[0]
    for line in lines[starts[0] :]:
        if line == "# ///":
            return "\n".join(toml)
        if not line.startswith("#"):
            break
        toml.append(line[1:].removeprefix(" "))
    raise ValueError("it has no closing '# ///' line")


def _parse_pattern(text: str, origin: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise InputError(
            f"{origin} is not a regular expression: {error}.",
            r"Put a backslash before any of ( ) [ ] * + ? that is meant as text.",
        ) from None


def package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def parse_requirement(text: str, origin: str) -> Requirement:
    # A URL may hold a password, so it is refused without being shown.
    if "://" in text or "@" in text:
        raise InputError(
            f"{origin} is a URL, and packages are taken from an index only.",
            "Build a wheel, put its folder in PIP_FIND_LINKS, and give the package's name.",
        )
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise InputError(
            f"{origin} is {text!r}, which is not a requirement.",
            "Write it like scipy or 'scipy<1.12'.",
        ) from None
