"""The sentences of an explanation. The first must be true when it is read alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from packaging.version import Version

from torch_repro._boundary.operators import Operator
from torch_repro._common.text import join_names
from torch_repro._explain.answer import Suspect
from torch_repro._explain.lead import Lead
from torch_repro._explain.stages import Stage, StageResult, Stages


def about_stage(stage: Stage, bad: Version) -> str:
    lead = f"The first stage to show the bug is {stage.label}"
    if stage is Stage.EAGER:
        return f"{lead}: {bad} has it with {stage.setting}."
    before = dict(pairwise(reversed(Stage)))[stage]
    return f"{lead}: {bad} passes with {before.setting}."


def why_no_stage(stages: Stages) -> str:
    if stages.eager_change:
        _, parting = stages.eager_change
        return f"the results of {parting.operator.name} differ even with torch.compile off"
    if StageResult.SHOWS_BUG in stages.results.values():
        return "the stage before the one that shows the bug was not seen to pass"
    if stages.other_backends:
        return f"the bug was seen only with the script's own {join_names(stages.other_backends)}"
    return "none was seen to show the bug"


def about_cure(curing: Sequence[Suspect], good: Version, bad: Version) -> str:
    what = str(curing[0])
    if len(curing) > 1:
        by_file = groupby(sorted(curing, key=lambda s: s.file), lambda s: s.file)
        parts = [f"{join_names([s.name for s in own])} in {file}" for file, own in by_file]
        what = f"{', and '.join(parts)}, together"
    opening = "The fix is in" if good > bad else "The cause is the change to"
    return f"{opening} {what}: with {good}'s code for that, {bad} passes"


def about_lead(lead: Lead, unproven: Sequence[Suspect], good: Version, bad: Version) -> str:
    """`unproven` are the Python definitions that differ and are not ruled out."""
    operator = lead.operator
    if lead.is_clear and operator:
        call = f"It runs in {operator}: {_about_call(operator, good, bad)}"
        return f"The suspect is {lead.native[0]}, in C++. {call}"
    if lead.is_clear:
        return f"The suspect is {lead.native[0]}, in C++: {lead.native[0].evidence}"
    if operator and not lead.doubt:
        call = f"The suspect is {operator}: {_about_call(operator, good, bad)}"
        return f"{call}. explain cannot tell which function within that call changed"
    opening = f"explain cannot tell why {bad} fails and {good} passes"
    if operator:
        seen = f"{bad} fails in" if operator.how == "fails" else "They first differ in"
        return f"{opening}. {seen} {operator}, but {lead.doubt}"
    if lead.native and not lead.is_in_engine:
        return f"{opening}. {bad} fails in {lead.native[0]}, in C++"
    match unproven:
        case [only]:
            return f"{opening}. {only} differs, and is not ruled out"
        case [first, *_]:
            count = f"{len(unproven)} definitions differ and are not ruled out"
            return f"{opening}. {count}, of which {first} ranks first"
    return opening


def _about_call(operator: Operator, good: Version, bad: Version) -> str:
    if operator.how == "fails":
        return f"{bad} fails on inputs that {good} accepts"
    cure = f", and {bad} passes with {good}'s" if operator.cures else ""
    return f"the same inputs give other outputs on the two releases{cure}"


def notes_on_lead(lead: Lead) -> Iterator[str]:
    if lead.doubt and not lead.operator:
        yield f"No operator can be named: {lead.doubt}."
    if lead.is_in_engine:
        yield (
            "No node of the backward pass was seen to differ, so the change may lie in the "
            "autograd engine. The leads are its functions that ran and differ most in size."
        )
    if lead.native:
        yield "C++ cannot be swapped between releases, so none of its functions is proven."
