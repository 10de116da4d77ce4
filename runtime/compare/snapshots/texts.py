"""A run's text files and labelled numbers, against those of a snapshot's entry."""

from dataclasses import dataclass, field

from detlint.runtime.compare.report import SetAside
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.snapshots.digest import VARIES, Digest, agree
from detlint.runtime.compare.snapshots.reported import count_of
from detlint.runtime.store.layout import Place
from detlint.runtime.store.snapshot import Entry, Item

_NO_TOLERANCE = "a tolerance cannot be applied to its hash"


@dataclass
class Texts:
    """A hash cannot tell a result from a time that was rounded alike twice, so it only doubts."""

    files: int = 0  # how many were compared
    numbers: int = 0
    in_data: list[tuple[str, Place | None]] = field(default_factory=list)  # numbers that differ
    doubts: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def compare_texts(run: Digest, recorded: Entry, settings: Settings) -> Texts:
    found = Texts()
    if settings.scope != "draws":
        _compare_numbers(found, run, recorded, settings)
        _compare_files(found, run.entry, recorded, settings)
    return found


def _compare_numbers(found: Texts, run: Digest, recorded: Entry, settings: Settings) -> None:
    for label, then in recorded.numbers.items():
        now = run.entry.numbers.get(label)
        if then == VARIES:
            found.set_aside.append(SetAside(label, "it varied when the snapshot was made"))
        elif now is None or count_of(now) != count_of(then):
            found.set_aside.append(SetAside(label, "this run reports it more or less often"))
        elif settings.tolerance and isinstance(then, str):
            found.set_aside.append(SetAside(label, _NO_TOLERANCE))
        else:
            found.numbers += 1
            if agree(now, then, settings):
                continue
            if run.reported[label].is_data:
                found.in_data.append((_sentence(label, now, then), run.reported[label].place))
            else:
                found.doubts.append(_sentence(label, now, then))


def _sentence(label: str, now: Item, then: Item) -> str:
    if isinstance(then, str):
        return f"`{label}` has other values than in the snapshot."
    return f"`{label}` is {now!r}, and {then!r} in the snapshot."


def _compare_files(found: Texts, now: Entry, recorded: Entry, settings: Settings) -> None:
    for path in sorted({*now.files, *recorded.files}):
        if path not in recorded.files:
            found.set_aside.append(SetAside(path, "the snapshot has no file of this name"))
        elif path not in now.files:
            found.set_aside.append(SetAside(path, "only the snapshot has this file"))
        elif recorded.files[path] == VARIES:
            found.set_aside.append(SetAside(path, "it varies, so only its steady numbers count"))
        elif settings.tolerance:
            found.set_aside.append(SetAside(path, _NO_TOLERANCE))
        else:
            found.files += 1
            if now.files[path] != recorded.files[path]:
                advice = "if it is no result, excuse it with --ignore-output REGEX"
                found.doubts.append(f"`{path}` differs; {advice}.")
