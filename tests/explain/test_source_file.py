"""Moving functions from one release's file into another's."""

import textwrap

from hypothesis import given
from hypothesis import strategies as st

from torch_repro._explain.source_file import SourceFile


def source(text):
    return SourceFile(textwrap.dedent(text))


def after_transplant(host, donor, *names):
    namespace = {}
    exec(source(host).with_definitions_of(source(donor), names), namespace)
    return namespace


def test_prose_annotations_and_layout_are_not_code():
    old = source("def f(a, b=1):\n  'Old.'\n  c = (a+b)  # sum\n  return c")
    new = source(
        'def f(a: int, b: int = 1) -> int:\n    """New."""\n    c: int = a + b\n    return c'
    )
    assert old.code_of("f") == new.code_of("f")
    assert old.code_of("f") != source(old.text.replace("b=1", "b=2")).code_of("f")
    assert old.text_of("f") == "def f(a, b=1):\n  c = (a+b)  # sum\n  return c\n"


def test_a_line_belongs_to_its_outermost_function():
    file = source("class A:\n  @property\n  def f(self):\n    def g(): pass\nx = lambda: 1")
    assert list(map(file.definition_at, range(1, 6))) == ["A", "A.f", "A.f", "A.f", "x"]


def test_a_method_keeps_a_string_that_is_less_indented_than_it():
    code = "class A:\n  def e(self):\n    pass\n  def f(self):\n    return '''{}\nend'''"
    cured = after_transplant(code.format("host"), code.format("donor"), "A.f")
    assert cured["A"]().f() == "donor\nend"


def test_a_function_brings_what_only_its_own_file_has():
    donor = """
        from math import floor, no_such_name
        SCALE, SHARED = 3, "donor"
        def twice(function): return lambda *given: 2 * function(*given)
        def _helper(value): return floor(value) * SCALE
        class A:
            def _own(self): return _helper(1.5)
            @twice
            def f(self, extra=SCALE): return self._own() + extra
    """
    host = """
        class A:
            def f(self): return 0
        result = A().f()
    """
    assert after_transplant(host, donor, "A.f")["result"] == 12


def test_a_new_class_comes_after_its_base():
    host = "def f(): return 0\nclass View: size = 1\n"
    donor = host.replace("0", "ONE.size") + "class Items(View): pass\nONE = Items()"
    assert after_transplant(host, donor, "f")["f"]() == 1


def test_a_name_that_both_have_stays_the_hosts():
    host, donor = "N = 1\ndef f(): return -N", "N = 2\ndef f(): return N"
    assert after_transplant(host, donor, "f")["f"]() == 1


def test_a_method_that_the_donor_lacks_is_inherited_again():
    donor = "class A:\n  def f(self): return 1\nclass B(A):\n  x = 0"
    host = donor.replace("x = 0", "def f(self): return 2")
    assert after_transplant(host, donor, "B.f")["B"]().f() == 1


def test_definitions_in_branches_keep_their_places():
    host = "if True:\n  def f(): return 1\nelse:\n  def f(): return 2"
    assert after_transplant(host, host.replace("1", "3"), "f")["f"]() == 3


NAMES = ["f", "g", "A.f", "A.g", "B.f"]


@given(*[st.sets(st.sampled_from(NAMES))] * 3)
def test_only_the_chosen_functions_change(in_host, in_donor, chosen):
    def file_with(names, value):
        text = ""
        for owner in ("A", "", "B"):
            text += f"class {owner}:\n  size = 1\n" if owner else ""
            for own in [n[-1] for n in sorted(names) if n.rpartition(".")[0] == owner]:
                text += f"{'  ' * bool(owner)}def {own}(): return {value}\n"
        return SourceFile(text)

    host, donor = file_with(in_host, 1), file_with(in_donor, 2)
    chosen = sorted(n for n in chosen & (in_host | in_donor) if host.can_take(n, donor))
    result = SourceFile(host.with_definitions_of(donor, chosen))
    for name in NAMES:
        assert result.code_of(name) == (donor if name in chosen else host).code_of(name)
