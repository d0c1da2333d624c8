"""Find what a report that quotes no error shows instead: a warning, a value, or a cost."""

import ast
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from torch_repro._common.text import as_pattern, shorten
from torch_repro._intake.facts import without_section
from torch_repro._intake.interactive import PROMPT
from torch_repro._intake.prose import Section, has_import, is_statement, split_sections, with_leads
from torch_repro._script.repro import Shown
from torch_repro._script.syntax import Definition, is_check, used_names

_MOST_LINES = 20
_LONGEST_LINE = 1000

_ONLY_CHECKS = "The report shows no error, so a pass means only that the checks in its code held."

_WARNING = re.compile(r"\b\w*Warning: +(\S.*)")
_SENTENCE_END = re.compile(r"(?<=[a-z])[.;](?: |$)| \(Triggered internally| \(function ")
_NOT_A_NUMBER = re.compile(r"(?<![\w'\"])(nan|inf)(?![\w'\"])")
# This matches float("nan"), float("-inf") or -torch.inf.
_IN_INPUT = re.compile(r"""(?:['"]-?|-(?:float\(['"]|\w+\.)|\.)(?:nan|inf)\b""")
# This matches "# gives tensor([nan])", or a row of a matrix such as "#   [nan, nan],".
_VALUE_IN_COMMENT = re.compile(r"#([^\n(]*?)(\btensor\(.*|(?<=#) *\[[-\d.,e+naif ]+\].*)")
_DEVICE = re.compile(r", device='\w+(:\d+)?'")
_INTRODUCES_GOOD_OUTPUT = re.compile(r"(?i)expect|should|\bcorrect|\bworks\b|desired")
_NOT_OUTPUT = re.compile(r"(?im)version|^\s*([$%!]|pip3? |conda |python[\d.]* )|^OS:|==\d")
_VARIES = re.compile(r"time\b|\bid\(|data_ptr|empty(_like)?\(|memory|\b(Float)?Tensor\(\d")
_RANDOM = re.compile(r"rand|normal|uniform|bernoulli|multinomial|[dD]ropout|nn\.(?!Module|f)\w")
_TIMER = re.compile(r"\btime\.|timeit|perf_counter|benchmark|Event\(|profiler")
_SAYS_SLOW = re.compile(
    r"(?i)\bslow(er|ly|down|ness)?\b|\bfaster\b|\bspeed(up)?\b|latency|throughput"
    r"|\btak(es?|ing) (\w+ ){0,3}longer|\bperf(ormance)? (regress|drop|degrad|issue)"
)
_SAYS_LARGE = re.compile(
    r"(?i)memory (leak|usage|use|regress|grow)|(leaks?|more|much) (\w+ )?memory"
)


@dataclass(frozen=True)
class Symptom:
    pattern: str | None = None  # it is used as --expect-output
    cost: str = ""  # it is "time" or "memory" if the report is about that
    caveat: str = ""  # it says what a pass does not prove, and what to do instead
    shown: Shown = "failure"
    # With a cost, this holds the caveat's cause and next step.
    why_no_failure: tuple[str, str] | None = None


def find_symptom(text: str, title: str, code: str, tree: ast.Module, name: str) -> Symptom:
    """Decide what counts as the bug. `name` is the argument that gives this report to a command."""
    bisect = f"torch-repro bisect {shlex.quote(name)}"
    symptom = _shown(text, title, code, bisect, _has_check(tree))
    if not _ends_in_check(tree):
        return symptom
    if not (symptom.pattern or symptom.cost):
        return Symptom(caveat=_ONLY_CHECKS)
    step = f"run `{bisect} --track {symptom.cost}`"
    if symptom.pattern:
        step = f"add --expect-output {shlex.quote(symptom.pattern)}"
    return Symptom(caveat=f"{_ONLY_CHECKS} For the rest of what it describes, {step}.")


def _shown(text: str, title: str, code: str, bisect: str, has_check: bool) -> Symptom:
    sections = list(split_sections(text))
    quoted = list(_quoted_output(sections, code))
    prints = bool(re.search(r"print|display", code))

    if prints and (line := _line_with_nan(quoted, code)):
        pattern = as_pattern(line, space=" +")
        return _looking_for(line, re.sub(r"(,? \+device=.*|\\\))$", "", pattern), bisect)
    if warning := _warning(without_section(text, "versions|environment"), code):
        return _looking_for(warning, as_pattern(warning))
    prose = "\n".join(section.text for section in sections if section.kind == "prose")
    if _SAYS_SLOW.search(title) or (_TIMER.search(code) and _SAYS_SLOW.search(prose)):
        step = f"Run `{bisect} --track time`, or set a limit: --expect-hang --timeout SECONDS."
        return _about_cost("time", "The report is about speed, so it cannot fail.", step)
    if _SAYS_LARGE.search(title):
        step = f"Run `{bisect} --track memory`."
        return _about_cost("memory", "The report is about memory, so it cannot fail.", step)
    step = f"Name the wrong output with --expect-output, or run `{bisect} --track output`."
    if not prints:
        step = f"Add an assert; or print the wrong value, and run `{bisect} --track output`."
    if has_check:
        return Symptom(caveat=f"{_ONLY_CHECKS} The code goes on after its last check. {step}")
    if prints and len(quoted) == 1 and _is_repeatable(quoted[0], code):
        lines = [_DEVICE.sub("\0", line) for line in quoted[0]]
        exact = [r"\s+".join(map(re.escape, line.split())) for line in lines]
        pattern = r"\s+".join(exact).replace("\0", "(, device=[^,)]+)?")
        return _looking_for(" / ".join(quoted[0]), rf"^\s*{pattern}\s*$", bisect)
    cause = "The report shows no error, and its code checks nothing, so it cannot pass."
    return Symptom(caveat=f"{cause} {step}", shown="nothing")


def _about_cost(cost: str, cause: str, step: str) -> Symptom:
    return Symptom(
        cost=cost, caveat=f"{cause} {step}", shown="nothing", why_no_failure=(cause, step)
    )


def _looking_for(shown: str, pattern: str, bisect: str = "") -> Symptom:
    """Make some output the bug. `bisect` is empty for a warning, which cannot be tracked."""
    track = f", or run `{bisect} --track output`" if bisect else ""
    caveat = (
        "The report shows no error, so the bug is taken to be its output, "
        f'"{shorten(shown, 100)}". Name other text with --expect-output{track}.'
    )
    return Symptom(pattern, caveat=caveat, shown="output")


def _ends_in_check(tree: ast.Module) -> bool:
    """Tell whether the code ends in a check.

    An earlier check may only confirm the input, and so hold while the bug lasts.
    """
    checkers = {n.name for n in ast.walk(tree) if isinstance(n, Definition) and _has_check(n)}
    for statement in reversed(tree.body):
        if _has_check(statement) or checkers & used_names(statement):
            return True
        match statement:
            case ast.Expr(ast.Call(ast.Name("print"), [ast.Constant()])):
                continue
            case ast.If(ast.Compare(ast.Name("__name__"))):  # it may call unittest.main()
                return bool(checkers)
        break
    return False


def _has_check(node: ast.AST) -> bool:
    return any(map(is_check, ast.walk(node)))


def _quoted_output(sections: list[Section], code: str) -> Iterator[list[str]]:
    """Yield the lines of each block that is not code, versions, or the output that was wanted."""
    code_lines = {line.strip() for line in code.split("\n")}
    follows_other_code = False
    for lead, section in with_leads(sections):
        is_transcript = PROMPT.search(section.text)
        lines = [line.strip()[:_LONGEST_LINE] for line in section.text.split("\n")]
        if section.kind != "prose" and (has_import(section.text) or code_lines & {*lines} - {""}):
            follows_other_code = any(is_statement(x) and x not in code_lines for x in lines)
        is_good = follows_other_code or _INTRODUCES_GOOD_OUTPUT.search(lead)
        if not is_transcript and (section.kind == "prose" or is_good):
            continue
        typed = [x for x in lines if x in code_lines or PROMPT.match(x)]
        typed += [x for x in lines if is_transcript and x.startswith("...")]
        if any(typed) and not is_transcript:
            continue
        lines = [re.sub(r"^Out ?\[\d+\]: *", "", x) for x in lines if x and x not in typed]
        if lines and not _NOT_OUTPUT.search("\n".join(lines[:1] if is_transcript else lines)):
            yield lines


def _line_with_nan(quoted: list[list[str]], code: str) -> str:
    """Return the first output line with a nan or an inf, unless the script's input has one too."""
    inputs = set(_IN_INPUT.findall(re.sub("#.*", "", code).lower()))
    if any("-" not in value for value in inputs):
        return ""
    wrong = {"nan"} if inputs else {"nan", "inf"}  # a mask of -inf explains no nan
    remarks = [
        value.strip()
        for label, value in _VALUE_IN_COMMENT.findall(code)
        if not _INTRODUCES_GOOD_OUTPUT.search(label)
    ]
    lines = [*(line for block in quoted for line in block), *remarks]
    shown = (x for x in lines if wrong & set(_NOT_A_NUMBER.findall(x)) and not _WARNING.search(x))
    return next(shown, "")


def _warning(text: str, code: str) -> str:
    """Return the first warning's first sentence.

    Warnings about the reporter's set-up are skipped.
    """
    lines = (line[:_LONGEST_LINE] for line in text.split("\n"))
    for line in lines:
        match = _WARNING.search(line)
        if match and not re.search("NumPy|CUDA initialization|image Python extension", line):
            sentence = _SENTENCE_END.split(match[1])[0].strip('`"* ')
            if sentence and not re.search(rf"(?m)^[^#\n]*{re.escape(sentence)}", code):
                return sentence
    return ""


def _is_repeatable(lines: list[str], code: str) -> bool:
    """Tell whether another machine would print the same lines.

    Output from two devices does not count, since either may be the wrong one.
    """
    printed = "\n".join(lines)
    has_decimals = re.search(r"\d\.\d", printed)
    if has_decimals and _RANDOM.search(code) and ("manual_seed" not in code or "cuda" in code):
        return False
    compares_devices = 0 < printed.count("device='") < printed.count("tensor(")
    is_exact = not re.search(r"0x[\da-f]{6}|\d\.\d{6}|\de-\d|\.\.\.|<-|#", printed)
    return is_exact and len(lines) <= _MOST_LINES and not (compares_devices or _VARIES.search(code))
