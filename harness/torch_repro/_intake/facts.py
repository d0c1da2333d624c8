"""Find the error, the release and the title that a report gives for its bug."""

import re
from collections.abc import Callable
from itertools import islice, pairwise

from torch_repro._intake.text import straighten

_MAX_MATCHES = 200
_MAX_LINE_LENGTH = 1000

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
# This matches "ValueError", "struct.Error" or "torch._dynamo.exc.Unsupported".
_ERROR_TYPE = (
    r"(?:[a-z_]\w*+\.)*+(?:[A-Z_]\w*(?:Error|Exception)|Exception|StopIteration|(?<=\.)Error)"
    r"|torch\._(?:\w++\.)++[A-Z]\w++(?=:)"
)
# This matches "ValueError: no", also in Markdown, or after pytest's "E" or torchrun's "[rank0]:".
ERROR_LINE = re.compile(
    rf"[ \t>#*`\"\u201c]*+(?:E +|\[rank\d+\]: *)?(?P<type>{_ERROR_TYPE}|KeyboardInterrupt)"
    r"\**(?::\**[ \xa0]*+(?P<message>.*)|[ \t]*$)"
)
_ERROR_IN_SENTENCE = re.compile(
    rf"(?<![\w.])(?<!except )(?P<type>{_ERROR_TYPE}): +(?P<message>[^`]+)"
)
_ERROR_WORD = re.compile(r"Error|Exception|StopIteration|KeyboardInterrupt|^torch\._")
_CHAINED = re.compile(
    r"During handling of the above|The above exception was the direct|Original Traceback"
    r"|Traceback of TorchScript|operation failed in (the TorchScript )?interpreter"
)
_TYPO_ERRORS = ("NameError", "SyntaxError", "IndentationError", "KeyboardInterrupt")
_FRAME = re.compile(r"(?m)^ *+(?:File \S++|(?:Cell|Input) In|[/~<]\S*+(?= in ))")
_PROMPT_FRAME = re.compile(r"<(stdin|console|i?python-input|pyshell)|ipykernel| In$")
# The first phrase of each signal is the one that a shell prints.
_SIGNALS = {
    "SIGSEGV": ("segmentation fault", "segfault", "segment fault", "sigsegv"),
    "SIGFPE": ("floating point exception", "sigfpe"),
    "SIGBUS": ("bus error", "sigbus"),
    "SIGILL": ("illegal instruction", "sigill"),
    "SIGABRT": ("aborted (core dumped)", "abort trap", "sigabrt"),
}
# This matches "run.sh: line 3: 4711 ".
_SHELL_PREFIX = r"(?m)^[ >`]*+((\S*[:\]]|\d++|line) ++){0,5}"
_FORM_HEADING = re.compile(r"(?i)\W*((describe the )?bug( report)?|issue|description|summary)\W*")

# The patterns for releases are searched in lower-case text.
# This one matches "1.12" or "v2.1.0.dev", but not "1.5 gb".
_VERSION = (
    r"v?(?P<number>\d\.\d{1,2}(?:\.\d{1,2})?)(?!\.?\d| ?(?:%|[gmk]i?b|m?s\b|sec|times))"
    r"(?P<prerelease>\.?dev|a\d|rc)?"
)
# This matches "pytorch version: 1.12", "torch==1.12" or the output of torch.__version__, but not
# "gpytorch 1.9".
_TORCH_VERSION = re.compile(
    r"torch(?<![\w-]torch(?<!pytorch))(?<![\w-]pytorch)"
    r"(?:\.__version__\)?(?:[^\n]{0,40}\n){0,3}?(?:out ?\[\d+\]: )?|[ _]version)?"
    r"(?: \(e\.g\.,? 1\.0\))?(?: is| was)?[ \t\xa0:=*`'\"|(#-]{0,40}+" + _VERSION
)
# This matches "since 1.12".
_BARE_VERSION = re.compile(
    r"(?:\b(?:on|in|with|to|since|using|and|but|not)|;) `?(?=v?[12])" + _VERSION
)
# The number is part of one of torch's own messages, or belongs to another package.
_UNRELATED = re.compile(r"^\W*[\w.]+error: |warning: |deprecated|(numpy|python|cuda) \w+ $")
_CLAUSE_END = re.compile(r"\n|[.!?] |[;(]|, (?!it|this)|\b(?:but|while|whereas|however)\b")
_FAILS = r"fail|br[eo]ak|broke|crash|error|rais|throw|regress|bug|happen|occur|repro|wrong|segf"
_WORKS = r"work|fine|\bok|pass|succe|good|\bcorrect|\bran\b|gone|goes away"
_NOT = r"(?:\bnot|n't|\bno|never|without|stopped|stops|cannot)\b"
# This matches "does not work", "no error" or "not on 1.12".
_NEGATION = re.compile(rf"{_NOT}( \w+){{0,2}} ?({_FAILS}|{_WORKS}|\W*$|v?\d)")


def reported_error(text: str) -> str:
    """Return the first error as "Type: message", or the name of a signal.

    In a chain of errors the last one counts, and in a TorchScript or worker error the inner one.
    """
    lines = COLOUR_CODE.sub("", text).split("\n")
    signal, printed_by_shell = _find_signal(text.lower())
    candidates = {number: line for number, line in enumerate(lines) if _ERROR_WORD.search(line)}
    errors = _find_errors(candidates, ERROR_LINE.match)
    # A sentence may name an error that the author only expected, so a shell's message outranks it.
    if not errors and not printed_by_shell:
        errors = _find_errors(candidates, _ERROR_IN_SENTENCE.search)
    if not errors:
        return signal
    chosen = min(errors)
    for previous, number in pairwise(errors):
        if not _CHAINED.search("\n".join(lines[previous:number])):
            break
        chosen = number
    return _format_error(errors[chosen], lines[chosen + 1 : chosen + 3])


def without_section(text: str, heading: str) -> str:
    """Leave out what stands below each Markdown heading that matches, up to the next heading."""
    return re.sub(rf"(?im)^#{{2,4}} (?:{heading})\b.*(?:\n(?!#{{2,4}} ).*)*+", "", text)


def _find_signal(text: str) -> tuple[str, bool]:
    """Return the signal that the text names, and whether a shell printed it."""
    mentioned = []
    for signal, phrases in _SIGNALS.items():
        if not any(phrase in text for phrase in phrases):
            continue
        by_shell = rf"{_SHELL_PREFIX}{re.escape(phrases[0])}|(by|with) signal {phrases[-1]}\b"
        if re.search(by_shell, text):
            return signal, True
        # A name such as test_segfault.py does not count.
        words = rf"(?<![\w/])({'|'.join(map(re.escape, phrases))})(?!_|\.\w|/)"
        if re.search(words, text):
            mentioned.append(signal)
    return (mentioned[0] if mentioned else ""), False


def _find_errors(
    lines: dict[int, str], find: Callable[[str], re.Match[str] | None]
) -> dict[int, re.Match[str]]:
    """Return the errors by line number. Likely typos count only if there is nothing else."""
    errors = {}
    for number, line in islice(lines.items(), 20 * _MAX_MATCHES):
        if match := find(line[:_MAX_LINE_LENGTH]):
            errors[number] = match
        if len(errors) == _MAX_MATCHES:
            break
    real = {number: match for number, match in errors.items() if match["type"] not in _TYPO_ERRORS}
    return real or errors


def _format_error(match: re.Match[str], lines_below: list[str]) -> str:
    message = match["message"]
    if message == "":  # TorchScript's compiler starts its message on the next line
        message = next((line for line in lines_below if line.strip()), "")
    message = straighten(message or "").strip()
    # Cut the message at the quote or the Markdown that closes it.
    opening = straighten(match.string[: match.start("type")]).rstrip()[-2:]
    for mark in ("```", "**", "`", '"'):
        if mark in message and (mark[0] in opening or mark == "```"):
            message = message.rpartition(mark)[0].strip()
    return f"{match['type']}: {message}" if message else match["type"]


def is_typo(error: str, traceback: str) -> bool:
    """Tell whether an error came from a mistake at the prompt, and not from within torch."""
    if not error.startswith(_TYPO_ERRORS):
        return False
    frames = _FRAME.findall(COLOUR_CODE.sub("", traceback))
    return not frames or bool(_PROMPT_FRAME.search(frames[-1]))


def reported_title(text: str) -> str:
    """Return the top heading, or the subject line that opens a post."""
    first, _, rest = text.lstrip()[:_MAX_LINE_LENGTH].partition("\n")
    if heading := re.fullmatch(r"(?:# |(?i:title|subject): )(.+)", first):
        return "" if _FORM_HEADING.fullmatch(heading[1]) else heading[1].strip()
    if first.startswith(("import ", "from ", "Hi", "Hello")) or "```" in text:
        return ""
    is_subject = re.fullmatch(r"\w[^=]{8,100}\w", first.strip()) and rest.startswith("\n")
    return first.strip() if is_subject else ""


def reported_release(text: str, error: str = "") -> str | None:
    """Return the X.Y.Z that the bug was seen on. A nightly counts as the release that it led to."""
    text = text.lower().replace("\u2019", "'")
    error_start = text.find(error.lower().partition(": ")[0]) if error else -1
    named = islice(_TORCH_VERSION.finditer(text), _MAX_MATCHES)
    bare = islice(_BARE_VERSION.finditer(text), _MAX_MATCHES)
    candidates = []
    working = set()
    for match in [*named, *bare]:
        release = match["number"]
        if release.count(".") == 1:
            release += ".0"
        start = match.start("number")
        before = text[max(start - 200, 0) : start].rpartition("\n")[2]
        if _UNRELATED.search(before):
            continue
        from_collect_env = bool(re.match(r"\W*pytorch version", before))
        fails = None if from_collect_env else _says_it_fails(before, text[start : start + 200])
        if fails is False:
            working.add(release)
        elif fails or match.re is _TORCH_VERSION:
            # Of several sessions, the one that failed is the last to start before the error.
            position = start if start < error_start else -start
            rank = (not match["prerelease"], from_collect_env, bool(fails), position)
            candidates.append((rank, release, fails))
    for _, release, fails in sorted(candidates, reverse=True):
        if fails or release not in working:
            return release
    return None


def _says_it_fails(before: str, after: str) -> bool | None:
    """Tell whether the text around a version says that it fails. Return None if it does not say."""
    clause_start = _CLAUSE_END.split(before)[-1]
    clause = clause_start + _CLAUSE_END.split(after)[0]
    lead_in = re.sub(r"(py)?torch|version|[ v=`]", "", clause_start)
    if re.search(r"fixe[ds]|solve[ds]", clause) and not re.search(_NOT, clause):
        return False
    if lead_in.endswith(("from", "to")):
        if re.search("upgrad|updat", before):
            return lead_in.endswith("to")
        if re.search("downgrad|revert|back to", before):
            return lead_in.endswith("from")
    negated = bool(_NEGATION.search(clause))
    if lead_in.endswith(("before", "until", "priorto")):
        negated = not negated
    # In "works on 1.11 but not on 1.12", the verb is in an earlier clause.
    contexts = [clause, before] if negated else [clause]
    for context in contexts:
        if re.search(_FAILS, context):
            return not negated
        if re.search(_WORKS, context):
            return negated
    return True if negated else None
