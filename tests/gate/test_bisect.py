"""`detlint bisect`"""

import pytest

from tests.gate.helpers import DRAWS, TANH, error_of


def history(repo, *sizes):
    """A commit for each size."""
    files = (
        {"draws.py": DRAWS, "size.py": f"SIZE = {size}  # {n}"} for n, size in enumerate(sizes)
    )
    return [repo.commit(each, f"Commit {n}") for n, each in enumerate(files)]


def test_it_finds_the_first_commit_with_one_run_for_each_that_it_tries(repo):
    commits = history(repo, *[2] * 5, *[3] * 3, 4)
    repo.put({"size.py": "SIZE = 5  # not committed"})
    state = repo.state()

    report, said = repo.bisect(f"{commits[0]}..HEAD", "-o", repo.scratch / "runs", "draws.py")

    assert (report["verdict"], report["commit"]) == ("diverged", commits[5])
    assert report["divergence"]["origin"] == {"file": "size.py", "line": 1}
    runs = {run.name for run in (repo.scratch / "runs").iterdir()}
    tried = runs & {commit[:10] for commit in commits}
    assert len(tried) == 2 + 3
    assert runs - tried == {f"{commits[0][:10]}-again", f"{commits[5][:10]}-again", "undone1"}
    assert "(Commit 4): the same; 4 commits left" in said
    assert repo.state() == state


@pytest.mark.slow
def test_commits_that_crash_are_skipped_and_stay_suspects(repo):
    commits = history(repo, 2, "1 / 0", 3)

    result = repo.detlint("bisect", "--no-rerun", f"{commits[0]}..", "draws.py")

    assert result.returncode == 1
    assert f"that runs and changes the numbers is {commits[2][:10]}" in result.stdout
    assert f"could not be run:\n    {commits[1][:10]} (Commit 1)" in result.stdout


@pytest.mark.slow
def test_it_looks_into_a_merged_branch(repo):
    first = history(repo, 2)[0]
    repo.commit({"notes": "1"})
    repo.git("switch", "--quiet", "--create", "side", first)
    guilty = history(repo, 2, 3, 3)[1]
    repo.git("switch", "--quiet", "main")
    good = repo.commit({"notes": "2"})
    repo.git("merge", "--quiet", "--no-edit", "side")

    assert repo.bisect(f"{good}..main", "--no-rerun", "draws.py")[0]["commit"] == guilty


@pytest.mark.slow
def test_the_cause_is_the_changed_line(repo):
    good = repo.commit({"README": "words"})
    guilty = repo.commit({"model.py": TANH})
    repo.commit({"README": "other words"})

    report, _ = repo.bisect(f"{good}..HEAD", "--max-steps", "2", "train.py")

    assert report["commit"] == guilty
    assert report["divergence"]["origin"] == repo.at("activation", "model.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "verdict", "said"),
    [
        ((2, "1 + 1"), "identical", "Identical"),
        (("1 / 0", 2), "inconclusive", "Both ends of the range have to run"),
        (("2; import random; random.random()", 3), "inconclusive", "does not repeat itself"),
    ],
)
def test_no_commit_is_blamed(repo, sizes, verdict, said):
    commits = history(repo, *sizes)

    report, _ = repo.bisect(f"{commits[0]}..HEAD", "--no-rerun", "draws.py")

    assert (report["verdict"], report["commit"]) == (verdict, None)
    assert said in report["outcome"]


@pytest.mark.parametrize(
    ("span", "said"),
    [
        ("HEAD", "give the commits as GOOD..BAD"),
        ("HEAD~...HEAD", "give the commits as GOOD..BAD"),
        ("HEAD..main", "both are commit"),
        ("HEAD..HEAD~", "did you mean HEAD~..HEAD?"),
        ("v9..HEAD", "v9: no such commit"),
    ],
)
def test_a_bad_range_is_refused(repo, span, said):
    repo.commit({})

    assert said in error_of(repo.detlint("bisect", span, "train.py"))
