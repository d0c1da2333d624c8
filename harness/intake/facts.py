"""What a report says about its bug: the error, and a title."""

import re
from itertools import islice

from harness.intake.repair import straightened

COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")
_SLIPS = ("NameError", "SyntaxError", "IndentationError", "KeyboardInterrupt")
_FRAME = re.compile(r"(?m)^ *+(?:File \S++|(?:Cell|Input) In|[/~<]\S*+(?= in ))")
_AT_PROMPT = re.compile(r"<(stdin|console|i?python-input|pyshell)|ipykernel| In$")
_TYPE = (
    r"(?:[a-z_]\w*+\.)*+(?:[A-Z_]\w*(?:Error|Exception)|Exception|StopIteration|(?<=\.)Error)"
    r"|torch\._(?:\w++\.)++[A-Z]\w++(?=:)"
)
ERROR_LINE = re.compile(
    rf"[ \t>#*`\"\u201c]*+(?:E +|\[rank\d+\]: *)?(?P<type>{_TYPE}|KeyboardInterrupt)"
    r"\**(?::\**[ \xa0]*+(?P<message>.*)|[ \t]*$)"
)
_IN_SENTENCE = re.compile(rf"(?<![\w.])(?<!except )(?P<type>{_TYPE}): +(?P<message>[^`]+)")
_SIGN = re.compile(r"Error|Exception|StopIteration|KeyboardInterrupt|^torch\._")
_LEADS_ON = re.compile(
    r"During handling of the above|The above exception was the direct|Original Traceback"
    r"|Traceback of TorchScript|operation failed in (the TorchScript )?interpreter"
)
_SIGNALS = {
    "SIGSEGV": ("segmentation fault", "segfault", "sigsegv"),
    "SIGFPE": ("floating point exception", "sigfpe"),
    "SIGBUS": ("bus error", "sigbus"),
    "SIGILL": ("illegal instruction", "sigill"),
    "SIGABRT": ("aborted (core dumped)", "abort trap", "sigabrt"),
}
_SHELL_SAYS = r"(?m)^[ >`]*+((\S*[:\]]|\d++|line) ++){0,5}"
_FORM_HEADING = re.compile(r"(?i)\W*((describe the )?bug( report)?|issue|description|summary)\W*")
_MOST_ERRORS, _LONGEST_LINE = 200, 1000


def reported_error(text: str) -> str:
    """The first error as "Type: message", or a signal's name.

    Of a chain it is the last, and of TorchScript's or a worker's it is the one that they quote.
    """
    lines = COLOURS.sub("", text).split("\n")
    marked = (number for number, line in enumerate(lines) if _SIGN.search(line))
    numbers = list(islice(marked, 20 * _MOST_ERRORS))
    lower = text.lower()
    signal = next((name for name, words in _SIGNALS.items() if any(w in lower for w in words)), "")
    # The shell's own line outranks an error that a sentence names, and may only wish for.
    crashed = signal and re.search(_SHELL_SAYS + re.escape(_SIGNALS[signal][0]), lower)
    for find in [ERROR_LINE.match] if crashed else [ERROR_LINE.match, _IN_SENTENCE.search]:
        matches = ((n, find(lines[n][:_LONGEST_LINE])) for n in numbers)
        found = list(islice(((n, match) for n, match in matches if match), _MOST_ERRORS))
        if found := [(n, match) for n, match in found if match["type"] not in _SLIPS] or found:
            number, match = found[0]
            for following, later in found[1:]:
                if not _LEADS_ON.search("\n".join(lines[number:following])):
                    break
                number, match = following, later
            return _worded(match, lines[number + 1 : number + 3])
    return signal


def is_slip(error: str, traceback: str) -> bool:
    """Whether an error came from typing at a prompt, and not from within torch."""
    last = _FRAME.findall(COLOURS.sub("", traceback))[-1:]
    return error.startswith(_SLIPS) and all(map(_AT_PROMPT.search, last))


def _worded(match: re.Match[str], following: list[str]) -> str:
    # TorchScript's compiler starts its message on the next line.
    below = next(filter(str.strip, following), "") if match["message"] == "" else ""
    message = straightened(match["message"] or below).strip()
    opening = straightened(match.string[: match.start("type")]).rstrip()[-2:]
    for mark in ("```", "**", "`", '"'):
        if mark in message and (mark[0] in opening or mark == "```"):
            message = message.rpartition(mark)[0]
    return ": ".join(filter(None, [match["type"], message.strip()]))


def title_of(text: str) -> str:
    """A top heading, or the subject line that opens a post."""
    first, _, rest = text.lstrip()[:_LONGEST_LINE].partition("\n")
    if heading := re.fullmatch(r"(?:# |(?i:title|subject): )(.+)", first):
        return "" if _FORM_HEADING.fullmatch(heading[1]) else heading[1].strip()
    is_subject = re.fullmatch(r"\w[^=]{8,100}\w", first.strip()) and rest.startswith("\n")
    is_other = first.startswith(("import ", "from ", "Hi", "Hello")) or "```" in text
    return first.strip() if is_subject and not is_other else ""
