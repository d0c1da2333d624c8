"""The cuts and the rule on checks, with this Python as the only release."""

import textwrap

import pytest

from torch_repro._reduce import probes, search
from torch_repro._reduce.checks import Checks, loses_seed
from torch_repro._reduce.expressions import operands
from torch_repro._reduce.inside.values import watching
from torch_repro._reduce.statements import backward_slice
from torch_repro._reduce.tree import ScriptTree, count_lines, one_statement_a_line, tidied

LIBRARY = """
class Module:
    def __call__(self, *inputs): return self.forward(*inputs)
def harmless(width): return lambda x: x
def broken(width, mode="safe", verbose=False):
    def layer(x):
        if mode == "fast" and width > 8 and x: raise LookupError
        return x
    return layer
def chain(*layers): return lambda x: [x := layer(x) for layer in layers][-1]
"""


def fails(code):
    try:
        exec(LIBRARY + code, {"__name__": "__main__"})
    except Exception as error:
        return type(error) is LookupError
    return False


def values_in(code):
    notes = []
    with watching("", {"constants": probes.constants(code), "has_data": False}, notes.append):
        fails(probes.of_everything(code))
    return {note["expression"]: note["value"] for note in notes}


def reduced(code):
    code = one_statement_a_line(textwrap.dedent(code))
    assert fails(code)
    *_, last = code, *search.shrink(code, (), search.cuts(values_in, keep_sizes=False), fails)
    return tidied(last, code)


def test_a_model_comes_down_to_its_layer_with_small_sizes_and_its_own_names():
    assert reduced("""
        '''Trains.'''
        import os, sys

        class Net(Module):
            def __init__(self, width, depth=2):
                super().__init__()
                self.stem = harmless(width)
                self.head = chain(harmless(3), broken(
                    width,
                    mode='fast',
                    verbose=True,
                ))

            def forward(self, x):
                return self.head(self.stem(x)) + 1

        def main():
            net = Net(64); seen = 0
            for epoch in range(3):
                if epoch > 5: break
                for batch in [1, 2, 3]:
                    try:
                        loss = net(batch)
                    finally:
                        seen += 1

        if __name__ == "__main__":
            main()
    """) == ("head = broken(16, mode='fast')\nhead(1)\n")


def test_what_only_computes_an_input_gives_way_to_its_value():
    assert reduced("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--mode", default="fast")
        flags = parser.parse_args([])
        layer = broken(9, mode=flags.mode)  # only when wide
        layer(True)
    """) == ('layer = broken(9, mode="fast")  # only when wide\nlayer(True)\n')


LINK = "def f{0}(x):\n    a = x + {0}\n    b = a - {0}\n    {2}\n    return {1}\n"
FAIL = "broken(9, mode='fast')"


def linked(result, failing=None, count=100):
    steps = (f"{FAIL}(b)" if i == failing else "b += 0" for i in range(count))
    return "".join(LINK.format(i, result(i), step) for i, step in enumerate(steps))


CHAINS = {
    "fails at the end": linked(lambda i: f"f{i - 1}(b)" if i else "b", 0) + "f99(1)",
    "fails halfway": linked(lambda i: f"f{i - 1}(b) + a" if i else "b", 37) + "f99(1)",
    "fails afterwards": linked(lambda i: f"f{i - 1}(b)" if i else "b") + f"{FAIL}(f99(1))",
    "one after another": linked(lambda _: "b")
    + "x = 1\n"
    + "".join(f"x = f{i}(x)\n" for i in range(100))
    + f"{FAIL}(x)",
    "each with its own parameter": "".join(
        f"def f{i}(*, p{i}):\n    return f{i + 1}(p{i + 1}=p{i}) + 1\n" for i in range(100)
    )
    + f"def f100(p100):\n    {FAIL}(p100)\nf0(p0=1)",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_long_chain_of_functions_takes_fewer_runs_than_it_has_functions(chain):
    def counting(code):
        runs.append(code)
        return fails(code)

    runs, cuts = [], search.cuts(values_in, keep_sizes=False)
    smaller = search.shrink(CHAINS[chain], (), cuts, counting)
    assert any(count_lines(code) <= 10 for code in smaller)
    assert len(runs) < 100


def test_an_operand_keeps_its_precedence():
    script = ScriptTree("2 * abs(a - b)\n")
    edited = {script.edited(script.module, edit).code for edit in operands(script)}
    assert "2 * (a - b)\n" in edited


def test_a_slice_keeps_what_the_failure_reads_and_the_calls_on_that():
    code = "import log\nlayer = broken(9)\nother = harmless(1)\nother(2)\nlayer.eval()\nlayer(1)\n"
    assert backward_slice(ScriptTree(code), [6]) == "layer = broken(9)\nlayer.eval()\nlayer(1)\n"


CHECKS = [
    ("assert close(got, want, atol=1e-3), 'differs'", ", atol=1e-3", ""),
    ("assert got == want and got > 0", "got == want and ", ""),
    ("testing.assert_close(got, want, rtol=0.1)", ", rtol=0.1", ""),
    ("error = (got - want).abs().max()\nassert error < 1", ".abs()", ""),
    ("limit = 64\nassert got < limit", "64", "2"),
    ("if got != want:\n  raise SystemExit(1)", "if got != want:\n  ", ""),
    ("if got != want:\n  sys.exit(1)", "got != want", "got"),
    ("if got == want:\n  sys.exit(0)\nsys.exit(1)", "if got == want:\n  sys.exit(0)\n", ""),
    ("ok = False\nif got == want:\n  ok = True\nassert ok", "ok = True", "pass"),
    ("bad = []\nif got != want:\n  bad.append(got)\nassert not bad", "if got != want:\n  ", ""),
    ("def same():\n  return got == want\nassert same()", "return got == want", "pass"),
    ("if got != want:\n  print('differs')", "if got != want:\n  ", ""),
]


@pytest.mark.parametrize(("check", "old", "new"), CHECKS)
def test_a_check_cannot_change_but_what_it_checks_can(check, old, new):
    def allows(candidate):
        return Checks(code, with_prints=True).are_kept_in(Checks(candidate, with_prints=True))

    code = f"got = second(first(x))\nwant = reference(x)\n{check}\n"
    assert not allows(code.replace(old, new))
    assert allows(code.replace("first(x)", "x"))
    assert allows("got = second(first(x))\n")


def test_a_seed_stays_while_random_numbers_are_drawn():
    original = "torch.manual_seed(0)\nx = torch.rand(3)"
    assert loses_seed(original, "x = torch.rand(3)")
    assert loses_seed(original, "def unused():\n    torch.manual_seed(0)\nx = torch.rand(3)")
    assert not loses_seed(original, "x = torch.ones(3)")
    assert not loses_seed("x = torch.rand(3)", "x = torch.rand(2)")


def test_tidying_leaves_strings_alone():
    code = 'text = """a\n\n  b"""\n'
    assert tidied(code, "") == code
