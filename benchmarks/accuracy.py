"""`detlint check` against model-labelled lines of the corpus, and its fixes on all of it."""

import json
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.corpus import unpacked_corpus
from benchmarks.measuring import DETLINT, Figure, cost_of

_Record = dict[str, Any]

_LABELS = Path(__file__).with_name("labels.jsonl")
_CHECK = (DETLINT, "check", "--isolated", "--no-cache", "--exit-zero")
# The rules of each family, then the least precision and recall.
_FAMILIES = {
    "rng": (("DET101", "DET102", "DET103"), 0.98, 0.98),
    "sync": (("DET201", "DET202", "DET203"), 0.95, 0.90),
    "cast": (("DET301",), 0.90, 0.75),
}


def figures(scratch: Path) -> Iterator[Figure]:
    corpus = unpacked_corpus()
    labels = [json.loads(line) for line in _LABELS.read_text().splitlines()]
    # Where it is unpacked, git ignores it, so each file would be checked without its project.
    copy = shutil.copytree(corpus, scratch / "corpus")
    selected = ",".join(code for codes, _, _ in _FAMILIES.values() for code in codes)
    command = [*_CHECK, "--select", selected, "--output-format", "json"]
    findings = json.loads(cost_of([*command, *sorted(set(map(_file, labels)))], cwd=copy).stdout)
    for family in _FAMILIES:
        yield from _scores(family, [each for each in labels if each["family"] == family], findings)
    yield from _after_every_fix(copy, corpus)


def _file(label: _Record) -> str:
    return "{package}=={version}/{path}".format_map(label)


def _scores(family: str, labels: list[_Record], findings: list[_Record]) -> Iterator[Figure]:
    codes, least_precision, least_recall = _FAMILIES[family]
    own = [each for each in findings if each["code"] in codes]
    found = {(each["filename"], each["location"]["row"]) for each in own}
    counts: Counter[tuple[str, bool]] = Counter()
    for label in labels:
        rows = range(label["first_line"], label["last_line"] + 1)
        counts[label["label"], any((_file(label), row) in found for row in rows)] += 1

    right = counts["flag", True]
    for name, total, least in (
        ("precision", right + counts["quiet", True], least_precision),
        ("recall", right + counts["flag", False], least_recall),
    ):
        detail = f"{right} of {total}"
        yield Figure(f"rules: {family} {name}", right / max(total, 1), "", None, least, detail)


def _after_every_fix(copy: Path, corpus: Path) -> Iterator[Figure]:
    undefined = _undefined_names(copy)
    cost_of([*_CHECK, "--fix", "--unsafe-fixes"], cwd=copy)
    changed = [
        path
        for path in copy.rglob("*.py")
        if path.read_bytes() != (corpus / path.relative_to(copy)).read_bytes()
    ]
    broken = sum(not _compiles(path) for path in changed)
    new_names = (_undefined_names(copy) - undefined).total()
    again = cost_of([*_CHECK, "--diff", "--unsafe-fixes", *changed], cwd=copy).stdout
    unstable = sum(line.startswith("+++ ") for line in again.splitlines())

    yield Figure("fixes: files changed, unsafe fixes included", len(changed), "", at_least=1)
    yield Figure("fixes: files that no longer compile", broken, "", at_most=0)
    yield Figure("fixes: new undefined names", new_names, "", at_most=0)
    yield Figure("fixes: files that a second run changes", unstable, "", at_most=0)


def _undefined_names(folder: Path) -> Counter[tuple[str, str]]:
    ruff = [str(Path(sys.executable).with_name("ruff")), "check", "--isolated", "--no-cache"]
    command = [*ruff, "--exit-zero", "--select", "F821", "--output-format", "json"]
    findings = json.loads(cost_of(command, cwd=folder).stdout)
    return Counter((each["filename"], each["message"]) for each in findings)


def _compiles(path: Path) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(path.read_bytes(), path, "exec")
    except SyntaxError:
        return False
    return True
