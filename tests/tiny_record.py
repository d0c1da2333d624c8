"""Write a small record of the API, from the names that each release has."""

from packaging.version import Version

from torch_repro._api.record import Record
from torch_repro._api.store import FILE_NAME, ITSELF, Member, Store, Survey


def tiny_record(folder, releases):
    """`releases` is like {"1.0.0": {"torch.nn.relu": "input inplace", "torch.pi": Member()}}.

    A text stands for a function with those parameters. The parts before a name's last are modules.
    """
    surveys = {Version(release): _survey(names) for release, names in releases.items()}
    Store(folder / FILE_NAME).add(surveys)
    return Record(folder / FILE_NAME)


def _survey(names):
    namespaces = {"torch": {ITSELF: Member()}}
    for name, member in names.items():
        *parts, last = name.split(".")
        for end in range(len(parts)):
            members = namespaces.setdefault(".".join(parts[: end + 1]), {ITSELF: Member()})
        is_text = isinstance(member, str)
        members[last] = Member(is_function=True, parameters=member) if is_text else member
    return Survey("", namespaces)
