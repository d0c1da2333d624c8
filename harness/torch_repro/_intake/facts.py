"""Find the error, the release, the title and the cost that a report gives for its bug."""

import re
from collections.abc import Callable
from itertools import islice, pairwise

from packaging.version import Version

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
_ERROR_WORDS = ("Error", "Exception", "StopIteration", "KeyboardInterrupt", "torch._")
_CHAINED = (
    "During handling of the above",
    "The above exception was the direct",
    "Original Traceback",
    "' raised:",
    "Traceback of TorchScript",
    "failed in the TorchScript interpreter",
    "failed in interpreter",
)
TYPO_ERRORS = ("NameError", "SyntaxError", "IndentationError", "KeyboardInterrupt")
_SANITIZER = re.compile(r"\bsegv\b|addresssanitizer: [a-z-]+-(overflow|underflow|free|scope)\b")
"""A build with a sanitizer names a bad access to memory like this, in place of the crash."""
# The first phrase of each signal is the one that a shell prints.
SIGNALS = {
    "SIGSEGV": ("segmentation fault", "segfault", "segment fault", "sigsegv"),
    "SIGFPE": ("floating point exception", "fpe", "sigfpe"),
    "SIGBUS": ("bus error", "sigbus"),
    "SIGILL": ("illegal instruction", "sigill"),
    "SIGABRT": ("aborted (core dumped)", "abort trap", "sigabrt"),
}
# This matches "run.sh: line 3: 4711 ".
_SHELL_PREFIX = r"(?m)^[ >`]*+((\S*[:\]]|\d++|line) ++){0,5}"
_FORM_WORDS = {"describe", "the", "bug", "report", "issue", "description", "summary"}

_SLOW = re.compile(
    r"(?i)\b(slow(s|er|ly|ness|down)?|faster|speed(up)?|latency|throughput|performance)\b"
)
_LARGE = (
    "memory leak",
    "leaks memory",
    "memory us",
    "memory regress",
    "more memory",
    "much memory",
)

# The patterns for releases are searched in lower-case text.
# This one matches "1.12" or "v2.1.0.dev", but not "1.5 gb".
_VERSION = (
    r"v?(?P<number>\d\.\d{1,2}(?:\.\d{1,2})?)(?!\.?\d| ?(?:%|[gmk]i?b|m?s\b|sec|times))"
    r"(?P<prerelease>\.?dev\d*|a\d|rc\d*)?"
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
_FAILS = (
    *("fail", "break", "broke", "crash", "error", "rais", "throw", "segf"),
    *("regress", "bug", "happen", "occur", "repro", "wrong"),
)
_WORKS = ("work", "fine", " ok", "pass", "succe", "good", " correct", " ran ", "gone", "goes away")
_NOT = ("not ", "n't", " no ", "never", "without", "stopped", "stops")
# This matches "does not work", "no error" or "not on 1.12".
_NEGATION = re.compile(
    r"(?:\bnot|n't|\bno|never|without|stopped|stops|cannot)\b"
    rf"( \w+){{0,2}} ?({'|'.join([*_FAILS, *_WORKS])}|\W*$|v?\d)"
)


def reported_error(text: str) -> str:
    """Return the first error as "Type: message", or the name of a signal.

    In a chain of errors the last one counts, and in a TorchScript or worker error the inner one.
    """
    lines = COLOUR_CODE.sub("", text).split("\n")
    signal, printed_by_shell = _find_signal(text.lower())
    candidates = {
        number: line for number, line in enumerate(lines) if mentions(line, *_ERROR_WORDS)
    }
    errors = _find_errors(candidates, ERROR_LINE.match)
    # A sentence may name an error that the author only expected, so a shell's message outranks it.
    if not errors and not printed_by_shell:
        errors = _find_errors(candidates, _ERROR_IN_SENTENCE.search)
    if not errors:
        return signal
    chosen = min(errors)
    for previous, number in pairwise(errors):
        if not mentions("\n".join(lines[previous:number]), *_CHAINED):
            break
        chosen = number
    return _format_error(errors[chosen], lines[chosen + 1 : chosen + 3])


def mentions(text: str, *words: str) -> bool:
    return any(word in text for word in words)


def without_sections(text: str, *headings: str) -> str:
    """Leave out what stands below each of these Markdown headings, up to the next heading."""
    return re.sub(
        rf"(?im)^#{{2,4}} (?:{'|'.join(headings)})\b(?!.*actual).*(?:\n(?!#{{2,4}} ).*)*+", "", text
    )


def speaks_of_failure(text: str) -> bool:
    """Tell whether a report says that its code fails, and nowhere that a failure is missing."""
    text = text.lower()
    failures = ("fail", "crash", "error", "rais", "throw")
    negated = (match[2] for match in _NEGATION.finditer(text))
    is_missing = any(word in failures for word in negated) or mentions(
        text, "silent", "should rais"
    )
    return mentions(text, *failures) and not is_missing


def marked_as_failing(comment: str) -> bool | None:
    """Read a comment that says only whether its line fails or works. Return None for any other."""
    words = [word.strip(".!:<-") for word in comment.lower().split()]
    match [word for word in words if word not in ("", "this", "line", "here", "an")]:
        case (
            ["fails" | "error" | "errors"] | ["raises" | "throws"] | ["raises" | "throws", "error"]
        ):
            return True
        case ["works" | "succeeds" | "ok" | "fine"] | ["works", "fine"]:
            return False
    return None


def reported_cost(title: str, text: str, code: str) -> str:
    """Return "time" or "memory" if the report complains of that, and otherwise ""."""
    is_timed = mentions(code, "time.", "timeit", "perf_counter", "benchmark", "Event(", "profiler")
    if _SLOW.search(title) or (is_timed and (_SLOW.search(text) or "longer" in text)):
        return "time"
    return "memory" if mentions(title.lower(), *_LARGE) else ""


def _find_signal(text: str) -> tuple[str, bool]:
    """Return the signal that the text names, and whether a shell printed it."""
    mentioned = []
    for signal, phrases in SIGNALS.items():
        if not mentions(text, *phrases):
            continue
        by_shell = rf"{_SHELL_PREFIX}{re.escape(phrases[0])}|(by|with) signal {phrases[-1]}\b"
        if re.search(by_shell, text):
            return signal, True
        # A name such as test_segfault.py does not count.
        words = rf"(?<![\w/])({'|'.join(map(re.escape, phrases))})(?!_|\.\w|/)"
        if re.search(words, text):
            mentioned.append(signal)
    mentioned += ["SIGSEGV"] if _SANITIZER.search(text) else []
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
    real = {number: match for number, match in errors.items() if match["type"] not in TYPO_ERRORS}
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


def reported_title(text: str) -> str:
    """Return the top heading, or the subject line that opens a post."""
    first, _, rest = text.lstrip()[:_MAX_LINE_LENGTH].partition("\n")
    mark, _, heading = first.partition(" ")
    if mark.lower() in ("#", "title:", "subject:"):
        words = {word.strip(":") for word in heading.lower().split() if word[0].isalpha()}
        return "" if words <= _FORM_WORDS else heading.strip()
    if first.startswith(("import ", "from ", "Hi", "Hello")) or "```" in text or "=" in first:
        return ""
    first = first.strip()
    is_subject = 10 <= len(first) <= 100 and first[0].isalnum() and first[-1].isalnum()
    return first if is_subject and rest.startswith("\n") else ""


def reported_release(text: str, error: str = "") -> str | None:
    """Return the X.Y.Z that the bug was seen on, or a nightly's version such as X.Y.Z.dev0."""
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
        release = str(Version(release + (match["prerelease"] or "")))
        start = match.start("number")
        before = text[max(start - 200, 0) : start].rpartition("\n")[2]
        if _UNRELATED.search(before):
            continue
        from_collect_env = before.lstrip(" \t-*>`#").startswith("pytorch version")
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
    words = clause_start.replace("`", " ").replace("=", " ").split()
    lead_in = next(
        (w for w in reversed(words) if w not in ("pytorch", "torch", "version", "v")), ""
    )
    if mentions(clause, "fixed", "fixes", "solved", "solves") and not mentions(clause, *_NOT):
        return False
    if lead_in in ("from", "to"):
        if mentions(before, "upgrad", "updat"):
            return lead_in == "to"
        if mentions(before, "downgrad", "revert", "back to"):
            return lead_in == "from"
    negated = bool(_NEGATION.search(clause))
    if lead_in in ("before", "until") or "prior" in words[-3:]:
        negated = not negated
    # In "works on 1.11 but not on 1.12", the verb is in an earlier clause.
    contexts = [clause, before] if negated else [clause]
    for context in contexts:
        if mentions(context, *_FAILS):
            return not negated
        if mentions(f" {context} ", *_WORKS):
            return negated
    return True if negated else None
