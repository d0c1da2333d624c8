"""What messages, tags and metadata say, as real projects write them."""

import pytest
from packaging.version import Version

from torch_repro._history.commit import Commit
from torch_repro._history.releases import Release, tag_of
from torch_repro._history.source import repository_among

RESOLVED = "Pull Request resolved: https://example.org/a/b/pull/"
PICKED = f"(cherry picked from commit {'a' * 40})"


@pytest.mark.parametrize(
    ("message", "own", "original"),
    [
        (f"Mend (#12)\n\nFixes #3\n{RESOLVED}12", 12, None),
        (f"Mend\n\n{RESOLVED}12", 12, None),
        ("Mend what broke in #3 (#12)", 12, None),
        ("Mend (#3) (#12)", 12, None),  # the first number may be an issue's
        ("Mend\n\nSee (#3).", None, None),
        (f"Mend (#12) (#15)\n\n{RESOLVED}12", 15, 12),
        (f"Mend (#15)\n\nMend (#12)\n\n{PICKED}", 15, 12),
        (f"Mend (#12)\n\n{PICKED}", 12, None),
        ("[1.2] Backport PR #12: Mend (#15)", 15, 12),
        (f"Reland (#15)\n\nAs before:\n{RESOLVED}12\n\n{RESOLVED}15", 15, None),
        ('Revert "Mend (#12)"', None, None),
        ('Revert "Mend (#12)" (#15)', 15, None),
        (f'Reapply "Mend (#12)"\n\n{RESOLVED}15', 15, None),
        ("Merge pull request #12 from a/b\n\nMend (#3)", 12, None),
        ("Merge branch 'b' into 'main'\n\nSee merge request a/b!12", 12, None),
        ("", None, None),
    ],
)
def test_pull_requests(message, own, original):
    commit = Commit("1" * 40, (), message)
    assert (commit.pull_request, commit.original_pull_request) == (own, original)


@pytest.mark.parametrize(
    "tag", ["v1.2.0", "1.2", "V1.2", "v.1.2.0", "release/1.2.0", "rel_1_2_0", "e3nn_jax-v1.2.0"]
)
def test_a_releases_tag_is_told_from_its_lookalikes(tag):
    others = ["v1.2.0-rc1", "v1.2.0.post1", "v11.2.0", "v0.1.2.0", "ciflow/trunk/1.2", "jax-1.2.0"]
    release = Release("e3nn-jax", Version("1.2.0"))
    assert tag_of(release, dict.fromkeys([*others, tag])) == tag
    assert tag_of(release, dict.fromkeys(others)) is None


def test_a_tag_with_the_packages_name_wins():
    assert tag_of(Release("b", Version("1.0")), dict.fromkeys(["v1.0", "b@1.0"])) == "b@1.0"


@pytest.mark.parametrize(
    ("links", "repository"),
    [
        ({"Home-page": "http://www.github.com/a/b.c.git/"}, "https://github.com/a/b.c"),
        ({"Bugs": "https://github.com/a/b/issues?q=1"}, "https://github.com/a/b"),
        (
            {"Theme": "https://github.com/c/d", "Source Code": "https://git.example/a/b/-/tree/x"},
            "https://git.example/a/b",
        ),
        ({"Funding": "https://github.com/sponsors/a", "Homepage": "https://a.example"}, None),
        ({"Source": "file:///home/me/secret", "Repository": "me@host.example:a/b"}, None),
    ],
)
def test_the_repository_in_a_packages_metadata(links, repository):
    assert repository_among(list(links.items())) == repository
