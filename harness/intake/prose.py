"""Telling code from the sentences, logs and tracebacks around it."""

import ast
import keyword
import re
from collections.abc import Iterator

from harness.intake.facts import ERROR_LINE
from harness.intake.repair import is_command, repaired, straightened
from harness.intake.syntax import Block, refusal
from harness.intake.text import clipped

_STARTS = re.compile(
    r"""\s*+(
      (import|from|def|class|for|while|if|with|assert|del|raise|async)\ | try: | @\w | %(time|env)
    | [(\[]*+[^\W\d][\w.]*+ (
        [(\[] | (,\ ?[\w.*]++)*+\)?\ *+[-+*/@%&|]{0,2}=(?!=) | :\ [\w.\[\], ]++= | \ [-+*/@]+\s
      )
    )""",
    re.VERBOSE,
)
_GOES_ON = re.compile(r"[)\]}]|(else|elif|except|finally)\b.*:")
_IMPORT = re.compile(r"^[ \t]*+(import [\w.]++(,| as | *$| *[#;])|from [\w.]++ import )", re.M)
_TRACEBACK = re.compile(
    r"""\s*+(\[rank\d+\]:\s*)?(
      (\w+\ +)?Traceback\ (\(most|of\ Torch) | File\ ["\u201c].*,\ line\ \d | -{60}
    | \S+:\d+:\ \w*Warning: | File\ \S+:\d | [/~<]\S*+\ in\s | \d+\ frames$ | -+>\ *\d
    )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"(?<![\w.])(tensor|array|device)\((?!.{0,200}\)\.\w)|grad_fn=<"
    r"|^\s*+(torch\.(Size|return_types)|Out\[|graph\()"
)
_PROCESSOR = re.compile(r"[A-Z]\w*(\([sR]\)|[a-z]\w*=)")  # as collect_env describes it
_NO_KEYWORD = rf"\b(?!(?:{'|'.join(keyword.kwlist)})\b)"
# Python has no two words in a row, unless one is a keyword.
_SENTENCE = re.compile(rf"(?:\)|{_NO_KEYWORD}\w++) {_NO_KEYWORD}\w")
_CODE_MARK = re.compile(r"""\w\(|^\s*[\w.]+ = [\[{("']|^\s*class \w+:""")
_LOOP = re.compile(r"\s*(for \w+ in \S+|(if|while|with) \S+|try:)\s*")
_NOT_WORDS = re.compile(r"#.*|\"[^\"]*\"|'[^']*'")
_PRINTED = re.compile(
    r"(\w+ = )?(tensor|array)\(|[A-Z]\w*\(.*=|(?i:(py)?torch\w*|python|cud\w+|numpy) = \d+\."
)
_LONGEST_BRACKET = 60


def has_import(text: str) -> bool:
    return "import " in text and bool(_IMPORT.search(text))


def is_printed(line: str) -> bool:
    return bool(_VALUE.match(line.lstrip(" \t([")))


def is_statement(line: str) -> bool:
    """Whether a line starts as a statement does, and not as a printed value."""
    return bool(_STARTS.match(line)) and not is_printed(line) and not _PROCESSOR.match(line)


def starts_like_code(text: str) -> bool:
    lines = (line for line in text.split("\n", 50) if not re.match(r"\s*(#|$)", line))
    return is_statement(next((line for line in lines if not is_command(line)), ""))


def is_code(block: Block) -> bool:
    """Whether it must be code. Printed values and lists of versions often parse too."""
    lines = block.code.split("\n")
    for statement in block.tree.body:
        line = lines[statement.lineno - 1]
        is_bare = isinstance(statement, ast.Expr) or not getattr(statement, "value", True)
        calls = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        is_value = is_printed(line) or (_PRINTED.match(line) and ")." not in line)
        if not (is_value or (is_bare and (not calls or isinstance(statement, ast.AnnAssign)))):
            return True
    return "# /// script" in block.code


def without_tracebacks(lines: list[str]) -> list[str]:
    """Blank out tracebacks and warnings, since the code that they quote is not the script."""
    kept, inside, ended, after_gap = [], False, False, False
    for line in lines:
        if not line.strip():
            pass
        elif _TRACEBACK.match(line):
            inside, ended = True, "Warning:" in line
        elif ERROR_LINE.match(line) and not line.lstrip().startswith("#"):
            inside = ended = True
        elif inside and after_gap:
            inside = not ended and line[0].isspace()
        elif inside and ended and _STARTS.match(line) and not line[0].isspace():
            inside = is_sentence(line) or not ("(" in line or has_import(line))
        kept.append("" if inside else line)
        after_gap = not line.strip()
    return kept


def scan(text: str, first_line: int, name: str, changes: list[str]) -> Iterator[Block]:
    """Each stretch of code in a text that has no fences. Broken code is an error, not prose."""
    lines = without_tracebacks([_unticked(line) for line in text.split("\n")])
    run: list[str] = []
    start = number = 0
    while number < len(lines):
        line, end = lines[number], number + 1
        if run and (not line.strip() or line.lstrip().startswith("#")):
            run.append(line.strip())
        elif is_statement(line) and (found := _statement(lines, number, first_line, name, changes)):
            start, end = start if run else number, found[1]
            run.append(found[0].code)
        elif is_command(line):
            changes.append(f"Left out `{clipped(line)}`.")
        elif run:
            if run[-1]:
                changes.append(f"Took `{clipped(line)}` for text, not code.")
            yield from _block(run, first_line + start)
            run = []
        number = end
    yield from _block(run, first_line + start)


def _unticked(line: str) -> str:
    bare = line.strip()
    if bare.endswith("`") and "`" not in bare.strip("`"):
        return bare.strip("`") if bare.startswith("`") else line.rstrip().rstrip("`")
    return line


def _block(run: list[str], line: int) -> Iterator[Block]:
    while run and run[-1][:1] in ("", "#"):  # the next section's heading, as likely as not
        run.pop()
    if run and isinstance(block := repaired("\n".join(run), line, []), Block):
        yield block


def _statement(
    lines: list[str], start: int, first_line: int, name: str, changes: list[str]
) -> tuple[Block, int] | None:
    """The statement that starts on a line, and the line after it; None if it is not code."""
    head = lines[start]
    if '"' not in head and "'" not in head and is_sentence(head):  # spares a log the parser
        return None
    is_meant = _is_meant(lines, start)
    end, made = _extent(lines, start), list[str]()
    found = first = repaired("\n".join(lines[start:end]), first_line + start, made)
    for _ in range(_LONGEST_BRACKET * is_meant):
        if isinstance(found, Block) or end == len(lines) or not _is_open(found, head):
            break
        end = _extent(lines, end)
        found = repaired("\n".join(lines[start:end]), first_line + start, made)
    if isinstance(found, Block):
        changes += made
        return found, end
    if is_meant and isinstance(first, SyntaxError):
        raise refusal(first, name, first_line + start)
    return None


def _is_meant(lines: list[str], start: int) -> bool:
    """Whether a line must be code, even if it does not parse."""
    head, *body = lines[start : start + 2]
    if _VALUE.search(head) or is_sentence(head):
        return False
    if body and re.match(r"\s*\(\w+\): ", body[0]):  # a printed module
        return False
    if body and _LOOP.fullmatch(head) and _indent(body[0]) > _indent(head):
        return True
    if body and head.lstrip().startswith("@"):
        return body[0].lstrip().startswith(("def ", "class ", "@"))
    return bool(_CODE_MARK.search(head)) or has_import(head)


def is_sentence(line: str) -> bool:
    plain = line[:300] if line.isascii() else straightened(line[:300])
    return not is_command(plain) and bool(_SENTENCE.search(_NOT_WORDS.sub("''", plain)))


def _is_open(error: SyntaxError, head: str) -> bool:
    return head.lstrip().startswith("@") or bool(re.search("never closed|triple|EOF", error.msg))


def _extent(lines: list[str], start: int) -> int:
    """The line after a statement, going by indentation alone."""
    head, margin, end = _NOT_WORDS.sub("", lines[start]).rstrip(), _indent(lines[start]), start + 1
    is_open = sum(map(head.count, "([{")) > sum(map(head.count, ")]}"))
    if not (is_open or head.endswith((":", "\\"))):
        return end
    for number in range(start + 1, len(lines)):
        line = lines[number].strip()
        if line and not line.startswith("#"):
            if _indent(lines[number]) <= margin and not _GOES_ON.match(line):
                break
            end = number + 1
    return end


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))
