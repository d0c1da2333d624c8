"""The part of a comment that lets its reader repeat the command."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from msgspec import structs

from torch_repro._answer.blocks import Block, Code, Details, Paragraph
from torch_repro._answer.wording import describe_setup
from torch_repro._common.text import join_nonempty
from torch_repro._intake.report import with_header
from torch_repro._runner.session import Session
from torch_repro._script.header import SIGNATURES, parse_header
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

# The options that decide an answer. An index's URL does too, but may hold a secret.
_TO_REPEAT = (
    f"oldest newest releases seen_on exhaustive package torch {' '.join(SIGNATURES)} "
    "repeat network device backend channel python_version cuda whole timeout memory "
    "requirements extras"
)
_FLAG_NAMES = {"oldest": "from", "newest": "to", "requirements": "with", "extras": "extra"}


def steps_to_repeat(
    session: Session,
    repros: Sequence[Repro],
    outcomes: Iterable[Outcome],
    own_words: Sequence[str],
    options: Options | None = None,
) -> Details:
    """`own_words` are the command's name, and those of its flags that are not Options."""
    repro = repros[0]
    command, *words = *own_words, *_flags(options or session.options)
    words += [f"--env={variable}" for variable in repro.declared.env_flags]
    words += [f"--data={path.name}" for path in repro.declared.data.values()]
    blocks: list[Block] = []
    if repro.command:
        words += ["--project=.", "--", *map(repro.declared.redact, repro.command)]
    else:
        words[:0] = (script.name for script in repros)
        words += ["--", *map(repro.declared.redact, repro.arguments)] if repro.arguments else []
        for script in repros:
            blocks += [Paragraph(f"Save as {script.name}:"), Code(_source(script), "python")]
    tool = f"torch-repro {version('torch-repro')}, {session.backend.name} back end"
    blocks.append(Code(join_nonempty("\n", tool, *map(describe_setup, outcomes))))
    blocks.append(Code(shlex.join(["torch-repro", command, *words]), "sh"))
    return Details("The script, the environment, and how to repeat this", blocks)


def _source(script: Repro) -> str:
    """Return the script, with a header that says what the runs showed a report's bug to be."""
    if not script.from_report and not script.match:
        return script.source
    quotes = None if script.about.quotes is None else ()
    about = structs.replace(script.about, quotes=quotes)
    return with_header(script.source, parse_header(script.source, script.name), about)


def _flags(options: Options) -> Iterator[str]:
    for name in _TO_REPEAT.split():
        value = getattr(options, name)
        flag = "--" + _FLAG_NAMES.get(name, name).replace("_", "-")
        if name == "releases" and value:
            yield f"{flag}={','.join(map(str, value))}"
        elif isinstance(value, tuple):
            yield from (f"{flag}={item}" for item in value)
        elif value is True:
            yield flag
        elif value != getattr(Options(), name):
            yield f"{flag}={value:g}" if name == "timeout" else f"{flag}={value}"
