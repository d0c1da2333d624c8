"""From the text of a report to its script, its error and its release."""

import textwrap

import pytest
from reports import PASTES, about, fence, notebook, read

from torch_repro._common.errors import InputError
from torch_repro._intake.facts import reported_error, reported_release
from torch_repro._intake.report import Location, readings
from torch_repro._script.header import parse_header, split_header

ERROR = "RuntimeError: \"weight_norm_kernel\" not implemented for 'Half'"
CODE = "import torch\nx = torch.ones(2)\nfor i in range(2):\n    torch.op(x, 'a')\n"
TRACE = """\
Traceback (most recent call last):
  File "bug.py", line 4, in <module>
    torch.op(x, 'a')
    ~~~~~~~~^^^^^^^^
  File "/lib/torch/ops.py", line 9, in op
    return _C.op(input, mode)
RuntimeError: op is broken
"""
IPYTHON_TRACE = f"""\
{"-" * 75}
RuntimeError                              Traceback (most recent call last)
Cell In[3], line 2
      1 for i in range(2):
----> 2     torch.op(x, 'a')

File /lib/torch/ops.py:9, in op(input, mode)
----> 9     return _C.op(input, mode)

RuntimeError: op is broken
"""
SCRIPTED = """\
RuntimeError: The following operation failed in the TorchScript interpreter.
Traceback of TorchScript (most recent call last):
  File "<string>", line 5, in backward
            def backward(grad):
                grad_input = torch.matmul(grad, weight)
                             ~~~~~~~~~~~~ <--- HERE

                return grad_input
RuntimeError: op is broken
"""


def lines_of(report):
    return [line for line in split_header(report.script)[1].split("\n") if line.strip()]


def prefixed(prefix, text=CODE):
    return textwrap.indent(text, prefix, lambda line: True)


def typed(first, more, rest=""):
    lines = CODE.splitlines(True)
    return prefixed(first, "".join(lines[:3])) + more + lines[3] + rest


@pytest.mark.parametrize(
    "name", ["github_issue.md", "split_blocks.md", "repl.txt", "forum_plain.txt", "notebook.ipynb"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_pastes_name_their_release_and_error(name, encoding):
    text = (PASTES / name).read_text(encoding="utf-8")
    report = read(text.replace("\n", "\r\n").encode(encoding), name)
    assert report.script == read(text, name).script
    assert about(report).seen_on == "1.12.0"
    assert about(report).error == ("" if name == "notebook.ipynb" else ERROR)
    assert "Linear(4, 3).half()" in report.script
    assert "weight_norm(" in "".join(lines_of(report))
    assert not report.requirements


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("f='é'", "utf-8"),
        ("print('😀')", "utf-8-sig"),
        ("print('\x1b[31m\x01\x07\x1b[0m')", "utf-8"),
        ("print(dict(encoding='cp1252'), 'é')", "utf-8"),
        ("# coding: latin-1\nprint('Ã©')", "latin-1"),
        ("# coding: gbk\nprint('中文')", "gbk"),
    ],
)
def test_what_python_can_decode_is_unchanged(text, encoding):
    report = read(text.encode(encoding), "bug.py")
    assert (report.script, report.changes) == (text, ())


def test_mixed_encodings_are_refused():
    with pytest.raises(InputError, match="encoding is mixed"):
        read(f"{CODE}print('é')\n".encode() + "# café\n".encode("cp1252"))


def test_any_title_stays_inside_the_header():
    title = "".join(map(chr, range(256))) + '\u2028\n# ///\n"""😀'
    report = readings(fence(CODE).encode(), Location("report.md", title=title))[0]
    assert split_header(report.script)[1] == CODE
    assert parse_header(report.script, "report.md").tool.torch_repro.title == title


FORMS = {
    "tildes": fence(CODE, "python", "~~~") + fence(TRACE, "", "~~~"),
    "unlabelled": fence(CODE) + fence(TRACE) + fence("tensor([1., 1.])\ntorch.Size([2])\n"),
    "text": fence(CODE, "text") + fence(TRACE, "python") + fence("Epoch 1 done\n", "python"),
    "attributes": fence(CODE, "Python3 title='bug.py'") + TRACE,
    "unclosed": f"{TRACE}\n```python\n{CODE}",
    "closed on the last line": f"```python\n{CODE.strip()}```\n\n{TRACE}",
    "opened in a sentence": f"Run this: ```python\n{CODE}```\n\n{TRACE}",
    "indented": f"Code:\n\n{prefixed('    ')}\nand it says\n\n{prefixed('    ', TRACE)}",
    "tab-indented": f"Code:\n\n{prefixed(chr(9))}\n{TRACE}",
    "in a list": f"1. Run\n\n{prefixed('   ', fence(CODE, 'py'))}2. `RuntimeError: op is broken`",
    "details": f"<details><summary>Code</summary>\n{fence(CODE)}</details>\n{TRACE}",
    "pre": f"<pre><code>{CODE.replace(chr(39), '&#39;')}</code></pre>\n{TRACE}",
    "quoted": prefixed("> ", fence(CODE, "python") + TRACE) + "\nSame here.",
    "quoted twice": prefixed("> > ", CODE + "\n" + TRACE),
    "quoted again": f"{fence(CODE)}{TRACE}\n[quote=ann]\n{fence(CODE)}[/quote]\n",
    "excerpt": fence("torch.op(x, 'a')\n") + "fails in\n" + fence(CODE) + TRACE,
    "template": f"<!-- For example:\n{fence('import torch;torch.f()' + chr(10))}-->\n{CODE}{TRACE}",
    "traceback in the block": fence(CODE + TRACE, "python"),
    "output in the block": fence(f"{CODE}\nOutput:\nstep 1 of 2\n{TRACE}", "python"),
    "IPython's traceback": fence(CODE + IPYTHON_TRACE, "python"),
    "TorchScript": f"{CODE}\n{SCRIPTED}",
    "flat traceback": f"{CODE}\n" + "".join(line.lstrip() for line in TRACE.splitlines(True)),
    "warning": fence(CODE) + fence(f"a.py:3: UserWarning: old\n  warnings.warn(text)\n{TRACE}"),
    "console": fence(f"$ cat bug.py\n{CODE}$ python bug.py\n{TRACE}", "console"),
    "here document": fence(f"python - <<EOF\n{CODE}EOF\n", "bash") + TRACE,
    "python -c": fence(f'python -c "{CODE}"\n', "sh") + TRACE,
    "shell lines": fence("pip install torch\n") + fence(f"!pip list\n{CODE}", "py") + TRACE,
    "other languages": fence("auto x = at::ones(2);\nf(x);\n", "cpp") + fence(CODE) + TRACE,
    "pycon": fence(typed(">>> ", "... ", f"...\n{TRACE}>>> exit()\n"), "pycon"),
    "prompts throughout": typed(">>> ", ">>> ", TRACE),
    "no second prompt": typed(">>> ", "", f"\n{TRACE}"),
    "a typo": ">>> torhc\nNameError: name 'torhc' is not defined\n" + typed(">>> ", "... ", TRACE),
    "IPython": typed("\nIn [1]: ", "   ...: ", f"   ...:\n{IPYTHON_TRACE}\nIn [2]:\n"),
    "Jupyter": f"In [1]:\n{CODE}{IPYTHON_TRACE}",
    "output marked >>>": f"{CODE}>>> RuntimeError: op is broken\n",
    "non-breaking spaces": fence(CODE.replace(" ", "\xa0"), "python") + TRACE,
    "curly quotes": f"Hi, it\u2019s:\n{CODE.replace(chr(39), chr(0x2019))}\n{TRACE}",
    "first line": fence(prefixed("    ").lstrip(), "python") + TRACE,
    "sentences": f"""\
torch.op() fails for me (see below), if I loop.
import of torch is fine
with torch 1.12 (CPU) and Linux(x86):
{CODE}if I skip it, f(x) works.
torch.op(x) is what I want.
Thanks, Ann
python = 3.8
{TRACE}""",
    "printed things": fence(CODE)
    + fence("Net(\n  (fc): Linear(in_features=4)\n)\n")
    + fence("graph(%x : Tensor):\n  return (%x)\n")
    + f"{TRACE}\nCPU(s): 8\nDeviceID=CPU0\nName=Intel(R) Core(TM)\ncc @ann",
    "prompts and none": ">>> import torch\n\nx = torch.ones(2)\n\n"
    + f">>> for i in range(2):\n...     torch.op(x, 'a')\n{TRACE}",
    "colours": typed("\x1b[1;35m>>> \x1b[0m", "... ", TRACE),
    "notebook": notebook(
        "%%bash\nls -l",
        ("torhc.ones(2)", {"ename": "NameError", "evalue": "torhc"}),
        (CODE, {"ename": "RuntimeError", "evalue": "op is broken"}),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_script(form):
    report = read(FORMS[form])
    assert [line.expandtabs(4) for line in lines_of(report)] == CODE.splitlines()
    assert about(report).error == "RuntimeError: op is broken"
    assert report.changes


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("F.relu(np.e)", "import numpy as np|import torch.nn.functional as F|F.relu(np.e)"),
        (
            '"""Doc."""\nfrom __future__ import annotations\ntorch.f()',
            '"""Doc."""|from __future__ import annotations|import torch|torch.f()',
        ),
        ("if 1:\n\tprint(1)\n    print(2)", "if 1:|    print(1)|    print(2)"),
        ("for i in []:\n  !ls\n  %time print(i)", "for i in []:|  pass|  print(i)"),
        ("%env A=1\nprint(5\n% 2)", 'import os|os.environ["A"] = "1"|print(5|% 2)'),
        ("print('\u201ca\u201d', \u201cb's\u201d)", "print('\u201ca\u201d', \"b's\")"),
        ('!ls\nprint("""\n!a\xa0""")', 'print("""|!a\xa0""")'),
        (
            ">>> x = abs(1)\n>>> x, x\n(1, 1)\n>>> print(x)\n1",
            "import sys|x = abs(1)|sys.displayhook((x, x))|print(x)",
        ),
    ],
)
def test_repairs_of_a_script(text, script):
    assert lines_of(read(text, "bug.py")) == script.split("|")


@pytest.mark.parametrize(
    ("code", "script"),
    [
        ("import os, yaml, torch\ntorch.f()", "import os, torch|torch.f()"),
        ("import yaml; import torch\ntorch.f()", "pass; import torch|torch.f()"),
        ("from tqdm import (a,\n  b)\nprint(1)", "print(1)"),
    ],
)
def test_an_unused_import_is_cut_out_of_a_report(code, script):
    assert lines_of(read(fence(f"{code}\n"))) == script.split("|")


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("So:\na = b = abs(1)\nand then\na @ b\nfails", "a = b = abs(1)|a @ b"),
        (fence("a = [1]\n") + "then\n" + fence("a[2]\n"), "a = [1]|a[2]"),
        (fence("a = [1]\n") + "then\n\n`a.pop(3)`\n", "a = [1]|a.pop(3)"),
        ("So:\na = max(\n1,\n2)\nprint(a)\nwhy?", "a = max(|1,|2)|print(a)"),
        (
            "So:\n@torch.jit.script\ndef f(x):\n\n  # a note\n  return x\nwhy?",
            "import torch|@torch.jit.script|def f(x):|  # a note|  return x",
        ),
        (
            "So:\ntry:\n  a = [i for i in 'ab' if i]\nexcept OSError as e:\n  raise\n",
            "try:|  a = [i for i in 'ab' if i]|except OSError as e:|  raise",
        ),
        (
            fence("import torch\na = 1\n") + fence("import torch\nb = 2\n") + fence("a + b\n"),
            "import torch|a = 1|import torch|b = 2|a + b",
        ),
        (
            fence("a = [1]\na.pop()\n") + "and again:\n" + fence("a.pop()\n"),
            "a = [1]|a.pop()|a.pop()",
        ),
        (
            fence("import mine, torch_xla, a_for_pytorch\nprint(1)\n"),
            "import torch_xla, a_for_pytorch|print(1)",
        ),
        (fence("tensor = [1]\n") + fence("tensor([1.])\n") + "or `tensor(2)`", "tensor = [1]"),
        (">>> Ab=s=1\n>>> print(s)\n1", "Ab=s=1|print(s)"),
        (fence("a = [1]\n") + fence("a.mH\n", "python"), "a = [1]|a.mH"),
        (fence("Ab = Bc = [1]\n") + fence("Ab @ Bc\n", "python"), "Ab = Bc = [1]|Ab @ Bc"),
        (
            fence("from a import Net\n") + fence("Net(0, b=1)\n", "py"),
            "from a import Net|Net(0, b=1)",
        ),
        (
            fence("from a import tensor\n") + fence("x = tensor(1)\n"),
            "from a import tensor|x = tensor(1)",
        ),
        (fence("a = [1]\n") + "then\n```a.pop(3)\n```", "a = [1]|a.pop(3)"),
        ("```python a = [1]\na.pop(3)\n```", "a = [1]|a.pop(3)"),
        (">>> from a import tensor\n>>> tensor(1).op()\n", "from a import tensor|tensor(1).op()"),
        ('>>> abs(1)\n  File "/tmp/a.py", line 1, in f\nNameError: buf0', "abs(1)"),
        ('>>> abs(1)\n>>> a\n  File "<stdin>", line 1, in <module>\nNameError: a', "abs(1)"),
        (
            notebook(
                ("abs(1)", {"ename": "NameError", "traceback": ["Cell In[1]", "File /a.py:1"]})
            ),
            "abs(1)",
        ),
        (">>> abs(1)\n1\n>>> abs(_)\n", "import sys|sys.displayhook(abs(1))|abs(_)"),
        (
            notebook("torch.op?", "display(1)", "a = 1"),
            "from builtins import print as display|display(1)|a = 1",
        ),
        (fence("abs(1)\n") + "It is in\n" + fence("if f(a):\n  return g(a)\n", "py"), "abs(1)"),
        (fence("a = abs(1)\n") + "It is in\n" + fence("return self.f(a)\n", "py"), "a = abs(1)"),
        (fence("print(1 &lt; 2)\n"), "print(1 < 2)"),
        (fence("x = torch.f()\n") + "Like\n" + fence("x = np.f()\n"), "import torch|x = torch.f()"),
        (
            fence("a = [1]\na.pop(3)\n") + "`a.pop(3)` fails.\n`a.clear()` works.",
            "a = [1]|a.pop(3)",
        ),
        (
            fence("a = [1]\na.pop(3)\n") + 'File "a", line 2\n  a.pop(3)\n\nI tried `a.f()`.',
            "a = [1]|a.pop(3)",
        ),
        (
            fence("import cv2\nprint(1)\n") + "ImportError: libGL.so.1",
            "import cv2|print(1)",
        ),
    ],
)
def test_code_is_put_together(text, script):
    assert lines_of(read(text)) == script.split("|")


@pytest.mark.parametrize(
    "text",
    [
        "import torchvision.transforms.functional_tensor",
        "import torchvision\nprint(1)",
        "import torch\nfrom transformers import Gone",
        "import plugin  # noqa: F401\nprint(1)",
        "from torch import *\nones(2)",
        "try:\n    import cupy\nexcept ImportError:\n    cupy = None\nprint(cupy)",
        "import sys\nif sys.version < '3':\n    unicode('a')",
        "globals()['a'] = 1\nprint(a)",
        "import sys\nsys.path.insert(0, '..')\nimport patch\nprint(1)",
        "import torch\nimport intel_extension_for_pytorch\ntorch.f()",
        "import torch\n@torch.library.custom_op('a::b')\ndef f(x): return x",
        "import torch\nclass T(torch.Tensor, torch.nn.Module): pass",
        "import torch\ny = torch.op(1)\ndef spare(): pass",
        "text = str if abs(1) else unicode",
        pytest.param("print(1)\n" * 6000, id="more code than a report may hold"),
        "def spare(): pass\nprint(abs(1))",
        "def spare(): pass\nprint(abs(1), 'done')",
        "import torch\n@torch.jit.script\ndef f(x): return x",
        "import unittest\nclass T(unittest.TestCase): pass\nunittest.main()",
        '"""\n```\n>>> f()\n```\n"""\nprint("\u201cquoted\u201d\xa0")',
    ],
)
def test_a_working_script_is_left_alone(text):
    report = read(text, "bug.py")
    assert (report.script, report.changes) == (text, ())


@pytest.mark.parametrize(
    ("text", "asked", "installed", "noted"),
    [
        ("import sklearn.svm, PIL\nprint(sklearn, PIL)", [], ("pillow", "scikit-learn"), False),
        ("plt.plot()", [], ("matplotlib",), False),
        ("import scipy\nscipy.f()", ["SciPy<1.9"], (), False),
        ("import cv2\ncv2.f()", ["opencv-python"], (), False),
        ("import scipi\nscipi.f()", [], (), True),
        ("import scipi\nscipi.f()", ["some-package"], (), False),
        ("try:\n  import scipy\nexcept ImportError:\n  pass", [], (), False),
    ],
)
def test_only_well_known_packages_are_installed(text, asked, installed, noted):
    report = read(text, "bug.py", requirements=asked)
    assert (report.requirements, bool(report.notes)) == (installed, noted)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no code"),
        ("It fails.\n\n" + fence(TRACE), "holds no code"),
        ("RuntimeError: broken", "holds no code"),
        (fence("import torch\n") + "and then it is slow", "no code but imports"),
        (fence("model(batch)\n"), "uses model, batch, which it never defines"),
        ("print(model)", "uses model"),
        (fence("x = torch.ones(1).to(model)\n"), "uses model"),
        (fence("data.sum(), signal.mean(), dist.sample()\n"), "uses data, signal, dist"),
        ("def test_a(): 1\ndef test_b(tmp_path): 2", "defines test_b, but nothing"),
        ("import torch\ndef f(x): x.g()", "defines f, but nothing"),
        ("x = abs(1)\ndef test_it(dtype): x.to(dtype)", "defines test_it, but nothing"),
        pytest.param(fence("a\n") * 201, "more than 200 blocks", id="blocks"),
        pytest.param(fence("a = f(1)\n" * 1001), "more than 1,000 statements", id="statements"),
        pytest.param(fence(f"a = [{'1, ' * 20_000}]\n"), "50,000 characters", id="characters"),
        pytest.param(fence("a b\n" * 100_000), "more than 100,000 lines", id="lines"),
        (fence(CODE + "print 'a'\n", "python"), "line 6 has a syntax error"),
        (fence("def f():\n  return Block()\nf()\n"), "uses Block"),
        (fence("data = ...\nprint(data)\n"), "leaves data as `...`"),
        (
            fence("class Net(nn.Module):\n  def forward(self): 1\n"),
            "defines Net, but nothing calls it",
        ),
        ("Hi\n" + fence(CODE + "torch.f(x,, 1)\n", "python"), "line 7 has a syntax error"),
        (fence(CODE + "torch.f(x\n"), "line 6 has a syntax error"),
        (fence(CODE + "x +\n", "python"), "line 6 has a syntax error"),
        (f"Hi all\n{CODE}for i in x\n    print(i)\n", "line 6 has a syntax error"),
        ("Hi all\nclass A:\ndef f(self):\npass\nA()", "expected an indented block"),
        (">>> print(1)\n1\n>>> print(1,,)\n", "line 3 has a syntax error"),
        (notebook("x = 1", "x = ("), "cell 2, line 1 has a syntax error"),
        (notebook("x = 1")[:-9], "not a notebook that can be read"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not text"),
        pytest.param("#" * 2_000_001, "larger than 2 MB", id="large"),
    ],
)
def test_what_has_no_reading_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def test_a_typo_in_a_file_is_not_taken_for_output():
    with pytest.raises(InputError, match="line 5 has a syntax error"):
        read(f"{CODE}asert x == 1\n", "bug.py")
    assert lines_of(read(CODE + TRACE, "bug.py")) == CODE.splitlines()


@pytest.mark.parametrize(
    ("text", "change"),
    [
        (f"{CODE}z.f() y", "Took `z.f() y` for text, not code."),
        (fence(CODE) + fence("Net(a=1)\n", "python"), "Left out the block `Net(a=1)`."),
        (fence(CODE) + fence("it is done\n", "python"), "Left out the block `it is done`."),
    ],
)
def test_what_is_left_out_is_named(text, change):
    assert change in read(text).changes


def test_a_header_in_the_code_outranks_the_words_around_it():
    header = '# /// script\n# [tool.torch-repro]\n# seen-on = "1.3.0"\n# ///\n'
    found = about(read(f"On torch 1.2:\n{fence(header + CODE, 'python')}{TRACE}"))
    assert (found.seen_on, found.error) == ("1.3.0", "RuntimeError: op is broken")


CHAIN = "During handling of the above exception, another exception occurred:"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            f"KeyError: 'a'\n\n{CHAIN}\n\n{TRACE}\nElsewhere:\nOSError: b",
            "RuntimeError: op is broken",
        ),
        (
            "RuntimeError: \nUnknown builtin op: aten::f.",
            "RuntimeError: Unknown builtin op: aten::f.",
        ),
        (
            "TypeError: Caught TypeError in DataLoader worker process 0.\n"
            "Original Traceback (most recent call last):\nTypeError: no",
            "TypeError: no",
        ),
        ("torch._dynamo.exc.TorchRuntimeError: no", "torch._dynamo.exc.TorchRuntimeError: no"),
        (
            'Traceback (most recent call last):\n  File "a", line 1\n    f()\n'
            "torch._dynamo.exc.Unsupported: no",
            "torch._dynamo.exc.Unsupported: no",
        ),
        ("    assert x\nAssertionError\n", "AssertionError"),
        ("E       ValueError: no", "ValueError: no"),
        ("[rank0]: \x1b[31mValueError\x1b[0m: no", "ValueError: no"),
        ("**ValueError: no**", "ValueError: no"),
        ("**ValueError**: no", "ValueError: no"),
        ("ValueError: use `a` here", "ValueError: use `a` here"),
        ('I get "ValueError: no" every time', "ValueError: no"),
        ("f(x)  # ValueError: no", "ValueError: no"),
        ("Segmentation fault (core dumped)", "SIGSEGV"),
        ("Segmentation fault\nIt should raise `ValueError: no`.", "SIGSEGV"),
        ("It is no segmentation fault, but `ValueError: no`.", "ValueError: no"),
        ("try: f()\nexcept ValueError: pass\nraise OSError('a')", ""),
    ],
)
def test_reported_error(text, error):
    assert reported_error(text) == error


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("pip install torch==1.12.0 torchvision==0.13.0", "1.12.0"),
        ("PyTorch version: 1.12.1+cu102\n[pip3] torch==1.11.0", "1.12.1"),
        (" - PyTorch Version (e.g., 1.0): 1.4", "1.4.0"),
        ("I use torch 1.12.", "1.12.0"),
        ("**PyTorch**: v2.1.2, Python 3.8, CUDA 11.8", "2.1.2"),
        ("torch                     1.12.1     py3.9_cuda11.3", "1.12.1"),
        ("In [2]: torch.__version__\nOut[2]: '1.12.1'", "1.12.1"),
        ("print(torch.__version__)  # 1.12.1", "1.12.1"),
        ("works on 1.11, fails on 1.12", "1.12.0"),
        ("Fails with torch 1.12 but works with torch 1.11", "1.12.0"),
        ("It works on torch 1.11 but not on 1.12.", "1.12.0"),
        ("It crashes on 1.12 but not on torch 1.11.", "1.12.0"),
        ("torch 1.10 and 1.11 are fine; 1.12 doesn\u2019t work", "1.12.0"),
        ("On torch 1.11, this runs fine. On torch 1.12, it does not.", "1.12.0"),
        ("torch 1.11: OK\ntorch 1.12: error", "1.12.0"),
        ("After upgrading from torch 1.11 to 1.12 I see this", "1.12.0"),
        ("torch 1.12 here. Downgrading to torch 1.11 helps", "1.12.0"),
        ("No error in 1.11.0, broken since 1.12.0\nPyTorch version: 1.11.0", "1.12.0"),
        ("Broken since 1.12\nPyTorch version: 1.13.1", "1.13.1"),
        ("PyTorch version: 2.1.0.dev20230501+cu118", "2.1.0.dev20230501"),
        ("PyTorch version: 1.13.0a0+git1234\nAlso fails on 1.12.1", "1.12.1"),
        ("This worked in torch 1.11.", None),
        ("This is fixed in PyTorch 1.12.1", None),
        ("It worked before torch 1.12", "1.12.0"),
        ("It worked prior to torch 1.12", "1.12.0"),
        ("I downgraded from torch 1.12 to torch 1.11", "1.12.0"),
        ("torch 1.3\nOSError: failed. In PyTorch 2.6, we changed it", "1.3.0"),
        ("gpytorch 1.9, pytorch-lightning 1.6, torch>=1.8; fails with numpy version 1.24", None),
        ("It fails with 1.5 GB free", None),
    ],
)
def test_reported_release(text, release):
    assert reported_release(text) == release


def test_the_release_is_that_of_the_session_that_failed():
    def session(release, end):
        return f">>> torch.__version__\n'{release}'\n>>> torch.op()\n{end}\n"

    for sessions in ([("1.1.0", "1"), ("1.2.0", TRACE)], [("1.2.0", TRACE), ("1.1.0", "1")]):
        text = "".join(fence(session(*one)) for one in sessions)
        assert about(read(text)).seen_on == "1.2.0"
