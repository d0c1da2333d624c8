"""Files are read as people save them, and those that cannot be read are named."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from marked import NEW, OLD, marks, scan, write

from torch_repro._uses import sources
from torch_repro._uses.installed import lost_in_dependencies, site_packages
from torch_repro._uses.losses import lost_uses

CODE = "# café\nimport torch\n\x0c\ntorch.symeig(x)\n"


@pytest.mark.parametrize(
    "data",
    [
        CODE.encode("utf-8-sig"),
        CODE.replace("\n", "\r\n").encode(),
        CODE.replace("\n", "\r").encode(),
        CODE.replace("#", "# coding: latin-1,").encode("latin-1"),
        CODE.encode("cp1252"),  # in a comment, which an import skips
        CODE.rstrip().encode(),
    ],
)
def test_a_file_is_read_as_python_reads_it(tmp_path, data):
    (tmp_path / "a b.py").write_bytes(data)
    assert [(loss.file.name, loss.line) for loss in scan(tmp_path).losses] == [("a b.py", 4)]


@pytest.mark.parametrize(
    ("name", "data", "line", "cause"),
    [
        ("bad.py", b"x = 1\nprint 'a'\n", 2, "syntax error, as Python 3."),
        ("bad.py", CODE.encode("utf-16"), None, "not text in UTF-8"),
        ("bad.py", "x = 'é'".encode("cp1252"), 1, "'utf-8' codec"),
        ("bad.py", b"x = " + b"1 + " * 2000 + b"1", None, "nested too deeply"),
        ("bad.py", b"x = " + b"[" * 500 + b"]" * 500, 1, "too many nested"),
        ("bad.py", b"x = 1\0", None, "not text"),
        ("bad.py", b"# coding: rot-14", None, "unknown encoding"),
        ("bad.py", b"#" * 20_001, None, "larger than 20 kB"),
        ("bad.ipynb", b'{"cells": [', None, "not a notebook"),
        ("bad.ipynb", b'{"cells": [1]}', None, "not a notebook"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named_and_the_rest_checked(tmp_path, monkeypatch, name, data, line, cause):
    monkeypatch.setitem(sources.SIZE_LIMITS, ".py", 20_000)
    (tmp_path / name).write_bytes(data)
    (tmp_path / "good.py").write_text(CODE)
    found = scan(tmp_path)
    [unread] = found.unread
    assert (unread.file, unread.line) == (Path(name), line)
    assert cause in unread.cause
    assert (len(found.losses), found.files, found.uses_torch) == (1, 1, True)


def test_a_flag_from_a_file_that_cannot_be_read_protects(tmp_path):
    main = "import torch\nfrom compat import OLD\nif OLD:\n    torch.symeig(x)"
    write(tmp_path, {"compat.py": "OLD = (", "main.py": main})
    assert scan(tmp_path).losses == []


def test_only_the_projects_own_code_is_listed(tmp_path):
    left_out = ["env/a.py", ".tox/a.py", "build/lib/a.py", "conda/a.py", "._a.py", "notes.txt"]
    write(tmp_path, dict.fromkeys([*left_out, "env/pyvenv.cfg", "conda/conda-meta/x"], ""))
    write(tmp_path, {"lib/build/a.py": ""})
    (tmp_path / "circle").symlink_to(tmp_path)
    (tmp_path / "dangling.py").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.py")
    assert sources.python_files(tmp_path) == [
        *map(Path, ["dangling.py", "lib/build/a.py", "pipe.py"])
    ]
    assert [unread.file.name for unread in scan(tmp_path).unread] == ["dangling.py", "pipe.py"]


@pytest.mark.parametrize("script", ["main.py", "MAIN.PY", "train"])
def test_a_script_brings_the_modules_that_it_imports(tmp_path, script):
    write(tmp_path, {script: "import near", "near.py": CODE, "other.py": CODE})
    [loss] = lost_uses(tmp_path, [Path(script)], OLD, NEW).losses
    assert loss.file == Path("near.py")


def test_a_notebook_is_reported_at_the_lines_of_its_file(tmp_path):
    cells = [
        ("markdown", ["torch.symeig(prose)"]),
        ("code", ["!pip install torch\n", "%matplotlib inline\n", "import torch"]),
        ("code", ["%%bash\n", "echo )"]),
        ("code", ["broken ("]),
        ("code", []),
        ("code", ['x = {"a": 1}\n', "\n", "%time torch.symeig(first)\n"]),
        ("code", "y = 1\ntorch.symeig(second)"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": source} for kind, source in cells]}
    (tmp_path / "a.ipynb").write_text(text := json.dumps(notebook, indent=1))
    found = scan(tmp_path)
    first, second, broken = (text.split("\n")[x.line - 1] for x in [*found.losses, *found.unread])
    assert "first" in first
    assert "second" in second
    assert "broken" in broken


def test_long_chains_end_in_an_answer(tmp_path):
    aliases = [f"a{n + 1} = a{n}" for n in range(3000)]
    exits = [f"if x == {n}: raise Stop" for n in range(3000)]
    code = ["import torch as a0", *aliases, *exits, "a3000.symeig(x)"]
    write(tmp_path, {"main.py": "\n".join(code)})
    assert [loss.line for loss in scan(tmp_path).losses] == [len(code)]


def test_dependencies_are_checked_as_far_as_the_project_reaches(tmp_path):
    site = tmp_path / ".venv/lib/python3.9/site-packages"
    write(
        tmp_path,
        {
            ".venv/pyvenv.cfg": "",
            "main.py": "import torch._six\nfrom vision import Lazy, used\nused(Lazy)",
        },
    )
    write(
        site,
        {
            "vision-0.4.dist-info/METADATA": "Name: vision\nVersion: 0.4\n",
            "vision-0.4.dist-info/RECORD": "vision/__init__.py,,\nvision/lazy.py,,\n",
            "vision/__init__.py": """
                import torch, typing, helper
                if typing.TYPE_CHECKING:
                    from .lazy import Lazy
                    from .unused import Unused
                def used(x):
                    torch.symeig(x)  # lost
                def never_called(x):
                    torch.symeig(x)
            """,
            "vision/lazy.py": "import torch._six  # lost\nclass Lazy: ...",
            "vision/unused.py": "import torch._six",
            "helper.py": "from torch._six import inf  # lost",
            "unrelated.py": "import torch._six",
            "torch/__init__.py": "import torch._six",
        },
    )
    assert site_packages(tmp_path) == [site]
    found = lost_in_dependencies(tmp_path, [Path("main.py")], [site], OLD, NEW)
    assert {(loss.file, loss.line) for loss in found.losses} == marks(site)
    assert [loss.package for loss in found.losses] == ["helper.py", "vision 0.4", "vision 0.4"]


def test_what_git_ignores_or_has_lost_is_not_read(tmp_path):
    files = ["train.py", "gone.py", "new/net.py", "wandb/run/code/train.py", ".hidden/a.py"]
    write(tmp_path, {".gitignore": "wandb", **dict.fromkeys(files, CODE)})
    for command in (["init", "-q"], ["add", "train.py", "gone.py"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (tmp_path / "gone.py").unlink()
    assert sources.python_files(tmp_path) == [Path("new/net.py"), Path("train.py")]
    assert sources.python_files(tmp_path / "wandb") == [Path("run/code/train.py")]
