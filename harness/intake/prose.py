"""Telling code from the sentences, logs and tracebacks around it."""

import ast
import re
from collections.abc import Iterator

from harness.intake.facts import ERROR_LINE
from harness.intake.repair import is_command, repaired
from harness.intake.syntax import Block, dotted, refusal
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
    | \S+:\d+:\ \w*Warning:
    )""",
    re.VERBOSE,
)
_VALUE = re.compile(r"(?<![\w.])(tensor|array|device)\(|grad_fn=<|^\s*torch\.(Size|return_types)")
_SENTENCE = re.compile(
    r"(?:\)[,:.]?|\b(?!(?:def|class|for|in|if|else|with|as|is|not|and|or|while|assert|return"
    r"|lambda|raise|del|from|import)\b)[a-zA-Z]++) (?!(?:for|in|if|else|as|is|not|and|or|import)\b)"
    r"[a-zA-Z]++(?![\w.(\[=]\S)"
)
_NOT_WORDS = re.compile(r"""#.*|"[^"]*"|'[^']*'""")
_SOFTWARE = re.compile(r"(?i)(py)?torch\w*|python|cuda|cudnn|cudatoolkit|numpy")
_LONGEST_BRACKET = 60


def has_import(text: str) -> bool:
    return "import " in text and bool(_IMPORT.search(text))


def starts_like_code(text: str) -> bool:
    lines = (line for line in text.split("\n", 50) if not re.match(r"\s*(#|$)", line))
    first = next((line for line in lines if not is_command(line)), "")
    return bool(_STARTS.match(first)) and not _VALUE.match(first)


def is_code(block: Block) -> bool:
    """False for printed values and lists of versions, which often parse."""
    return any(map(_does_something, block.tree.body))


def _does_something(statement: ast.stmt) -> bool:
    match statement:
        case ast.AnnAssign(value=None):
            return False
        case ast.Assign([ast.Name(name)], ast.Constant(float())) if _SOFTWARE.fullmatch(name):
            return False
        case ast.Assign(value=ast.Call(ast.Name("tensor" | "array"))):
            return False
        case ast.Expr(ast.Tuple([value, *_]) | ast.List([value, *_]) | value):
            return _is_operation(value)
    return True


def _is_operation(value: ast.expr) -> bool:
    match value:
        case ast.Call(function, arguments):
            name = dotted(function)
            given = any(isinstance(node, ast.Name | ast.Call) for node in arguments)
            printed = name.istitle() and "." not in name and bool(value.keywords) and not given
            return not printed and not _VALUE.match(f"{name}(")
        case ast.Compare(left, _, [right]) | ast.BinOp(left, _, right):
            if _SOFTWARE.fullmatch(dotted(left)) or isinstance(left, ast.Constant):
                return isinstance(right, ast.Call) or dotted(right).islower()
            return not dotted(left)[:1].isupper() or len(dotted(left) + dotted(right)) == 2
    return isinstance(value, ast.Subscript | ast.Await)


def without_tracebacks(lines: list[str]) -> list[str]:
    """Blank out tracebacks and warnings, since the code that they quote is not the script."""
    kept, inside, ended = [], False, False
    for line in lines:
        if not line.strip():
            inside = False
        elif _TRACEBACK.match(line):
            inside, ended = True, "Warning:" in line
        elif ERROR_LINE.match(line) and not line.lstrip().startswith("#"):
            inside = ended = True
        elif inside and ended and not line[0].isspace() and _STARTS.match(line):
            inside = _is_sentence(line) or ("(" not in line and not has_import(line))
        elif "<--- HERE" in line:
            inside = True
        kept.append("" if inside else line)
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
        elif _STARTS.match(line) and (
            found := _statement(lines, number, first_line, name, changes)
        ):
            start, end = start if run else number, found[1]
            run.append(found[0].code)
        elif is_command(line):
            changes.append(f"Left out `{clipped(line)}`.")
        elif run:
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
    if _is_sentence(head) or _VALUE.match(head.lstrip()):
        return None
    meant = not _VALUE.search(head) and bool(re.search(r"\w\(|= ?[\[{(\"']|^\s*class ", head))
    end, made = _extent(lines, start), list[str]()
    found = first = repaired("\n".join(lines[start:end]), first_line + start, made)
    for _ in range(_LONGEST_BRACKET if meant or head.lstrip().startswith("@") else 0):
        if not isinstance(found, SyntaxError) or end == len(lines) or not _is_open(found, head):
            break
        end = _extent(lines, end)
        found = repaired("\n".join(lines[start:end]), first_line + start, made)
    if isinstance(found, Block):
        changes += made if is_code(found) else []
        return (found, end) if is_code(found) else None
    if isinstance(first, SyntaxError) and (meant or has_import(head) or _has_body(lines, start)):
        raise refusal(first, name, first_line + start)
    return None


def _is_sentence(line: str) -> bool:
    return bool(_SENTENCE.search(_NOT_WORDS.sub("''", line[:300]))) and not re.search(
        "[\u201c\u2018]|\"\"\"|'''", line
    )


def _is_open(error: SyntaxError, head: str) -> bool:
    return head.lstrip().startswith("@") or bool(re.search("never closed|triple|EOF", error.msg))


def _has_body(lines: list[str], start: int) -> bool:
    opens = re.fullmatch(r"\s*(for \w+ in \S+|(if|while|with) \S+|try):\s*", lines[start])
    return bool(opens) and _extent(lines, start) > start + 1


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
