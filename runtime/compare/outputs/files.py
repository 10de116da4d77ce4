"""Comparing the files that two runs left behind."""

import os
from dataclasses import dataclass, field

from detlint.runtime.compare.align.processes import ExcusedSaves
from detlint.runtime.compare.outputs import resumed, text_files
from detlint.runtime.compare.outputs.file_contents import (
    IGNORED,
    ONLY_HASHED,
    ContentComparison,
    Contents,
)
from detlint.runtime.compare.outputs.file_names import FileNames, Naming
from detlint.runtime.compare.outputs.file_pairs import pair_files
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.outputs.left_files import Authors, LeftFile, left_files
from detlint.runtime.compare.outputs.unpaired import FETCHED_AHEAD, fetches
from detlint.runtime.compare.report import Divergence, SetAside
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Trace

_MOST_DESCRIBED = 5  # files that differ; the rest are only counted
_MOST_NAMED = 20
_PACKAGING = {
    Format.ZIP: "an archive's timestamps and layout",
    Format.TAR: "an archive's timestamps and layout",
    Format.COMPRESSED: "an archive's timestamps and layout",
    Format.TENSORBOARD: "wall times, graphs and plugins' metadata",
    Format.NPY: "padding",
    Format.PDF: "a figure's date",
    Format.MATLAB: "the date in its header",
    Format.SVG: "a figure's date, and the names of its parts",
}


@dataclass
class FileComparison:
    """`differences` and `doubts` are sentences. A doubt keeps the verdict from "identical"."""

    compared: int = 0
    close: int = 0
    differences: list[str] = field(default_factory=list)
    divergence: Divergence | None = None  # at the first of them
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    excused: ExcusedSaves = field(default_factory=ExcusedSaves)

    @property
    def inexact(self) -> bool:
        """Whether anything needed the tolerance, or was set aside for it."""
        return self.close > 0 or any(entry.reason == ONLY_HASHED for entry in self.set_aside)


def compare_files(judge: Judge, step_offset: int, complete: bool) -> FileComparison:
    """Unless both runs are `complete`, a file that one of them lacks proves nothing."""
    return _Files(judge, step_offset, complete).compare()


class _Files:
    """One comparison, which gathers its findings in a `FileComparison`."""

    def __init__(self, judge: Judge, step_offset: int, complete: bool) -> None:
        self._resumed = bool(step_offset)
        self._unshared = resumed.unshared_files(judge.traces, step_offset) if step_offset else {}
        self._traces = judge.traces
        self._judge = judge
        self._settings = judge.settings
        self._one_program = complete and judge.same_program
        self._found = FileComparison()
        self._set_aside: dict[tuple[str, Place | None], list[str]] = {}
        self._undescribed = 0

    def compare(self) -> FileComparison:
        if self._settings.scope == "draws":
            return self._found
        recorded = [all(launch.outputs for launch in trace.launches) for trace in self._traces]
        files = [self._files_of(side) for side in (0, 1)]
        if all(recorded):
            paired = pair_files(files[0], files[1], one_program=self._one_program)
            names = FileNames(paired, self._judge)
            for a, b in paired.pairs:
                if self._were_finished(a, b):
                    self._compare_pair(a, b, names)
                    self._compare_paths(a, b, names)
            for side, lone in enumerate(paired.lone):
                finished = [file for file in lone if self._were_finished(file)]
                self._account_for(side, finished, {file.place for file in files[1 - side]})
        else:
            number = self._settings.numbers[recorded[0]]
            for file in (*files[0], *files[1]):
                self._put_aside(file.path, f"the trace of run {number} holds no files", file.place)
        return self._finish()

    def _files_of(self, side: int) -> list[LeftFile]:
        """Those that count. The others are listed."""
        trace, number = self._traces[side], self._settings.numbers[side]
        authors = Authors(trace)
        for launch in trace.launches:
            for skipped in launch.outputs.skipped if launch.outputs else ():
                author = authors.of(skipped.writer)
                if author and self._judge.ignores(skipped.path):
                    self._found.excused.lines.add(author.site.place)
                if skipped.may_be_result and not self._judge.ignores(skipped.path):
                    self._found.doubts.append(
                        f"In run {number}, `{skipped.path}` {skipped.reason}."
                    )
                else:
                    self._put_aside(
                        skipped.path, skipped.reason, author.site.place if author else None
                    )
        counted = []
        for file in left_files(trace):
            if self._judge.ignores(file.path):
                self._put_aside(file.path, IGNORED, file.place)
                self._found.excused.lines.add(file.place)
            elif reason := self._unshared.get(file.path):
                self._put_aside(file.path, reason, file.place)
            else:
                counted.append(file)
        return counted

    def _were_finished(self, *files: LeftFile) -> bool:
        """Whether the program was done with them when `verify` stopped a run. If not, say so."""
        steps = [trace.cut_short_at for trace in self._traces if trace.cut_short_at is not None]
        whole = [trace for trace in self._traces if trace.cut_short_at is None]
        if not steps:
            return True
        known = [(file, run) for file in files for run in whole if file.launch in run.launches]
        if known and all(file.is_older_than_step(run, min(steps)) for file, run in known):
            return True
        self._put_aside(files[0].path, "a run was stopped before it was complete", files[0].place)
        return False

    def _compare_paths(self, a: LeftFile, b: LeftFile, names: FileNames) -> None:
        if a.path == b.path:
            return
        naming = names.of(a, b) if self._one_program else Naming.OWN
        first, second = self._settings.numbers
        sentence = f"Run {first} writes `{a.path}` where run {second} writes `{b.path}`"
        if naming is Naming.OWN:
            folder, name = os.path.split(a.path)
            own = folder if name == os.path.basename(b.path) else a.path
            self._put_aside(f"the name {own}", "paired by site and order", a.place)
        elif naming is Naming.OTHER_FOLDER and len(self._found.differences) < _MOST_DESCRIBED:
            self._differs(a, f"{sentence}.")
        elif len(self._found.doubts) < _MOST_DESCRIBED:
            self._found.doubts.append(f"{sentence}, and the name may be a result.")

    def _compare_pair(self, a: LeftFile, b: LeftFile, names: FileNames) -> None:
        if (a.stored.hash, a.stored.size) == (b.stored.hash, b.stored.size):
            self._found.compared += 1
        elif self._resumed and _is_running_record(a.stored.format):
            self._put_aside(a.path, "a resumed run writes only a part of it", a.place)
        elif len(self._found.differences) >= _MOST_DESCRIBED:
            self._undescribed += 1
        else:
            self._found.compared += 1
            self._compare_unequal(a, b, names)

    def _compare_unequal(self, a: LeftFile, b: LeftFile, names: FileNames) -> None:
        formats = {a.stored.format, b.stored.format}
        is_text = all(found.is_text for found in formats)
        has_text = is_text and a.stored.has_copy and b.stored.has_copy
        if has_text and self._settings.ignore_output:
            x, y = (text_files.lines_that_count(self._judge, file.text()) for file in (a, b))
            if x == y:
                return self._put_aside(f"lines of {a.path}", IGNORED, a.place)
        if len(formats) == 1 and formats != {Format.TEXT}:
            contents = Contents(a.stored.format, self._judge, names, self._one_program)
            try:
                with a.entries() as first, b.entries() as second:
                    return self._take(a, b, contents.compare(first, second))
            except (Unparsable, MemoryError, ValueError):  # an array is read only now
                pass
        if has_text:
            self._found.close += self._settings.tolerance is not None
            self._compare_lines(a, b, names)
        elif self._settings.tolerance:
            self._put_aside(a.path, ONLY_HASHED, a.place)
        elif is_text and a.stored.is_log:
            self._found.doubts.append(f"`{a.path}` differs, and is too large for a trace to keep.")
        else:
            self._differs(a, f"{self._both(a, b)} differs{self._sizes(a, b)}.")
        return None

    def _take(self, a: LeftFile, b: LeftFile, found: ContentComparison) -> None:
        self._found.close += found.close
        for name, reason in found.set_aside.items():
            self._put_aside(f"{name} in {a.path}" if name else a.path, reason, a.place)
            if reason == ONLY_HASHED:
                continue
            if name:
                self._found.excused.fields.add(name)
            else:
                self._found.excused.lines |= {a.place, b.place}
        if found.difference:
            self._differs(a, f"{self._both(a, b)} differs: {found.difference}.")
            return
        for number, file, names in zip(self._settings.numbers, (a, b), found.lone, strict=True):
            if names:
                listed = _listed([name or "some values" for name in names])
                self._found.notes.append(f"In `{file.path}`, only run {number} has {listed}.")
        explained = found.set_aside or found.close or any(found.lone)
        if explained and not found.reordered and a.stored.format is not Format.TENSORBOARD:
            return
        reason = _PACKAGING.get(a.stored.format, "how equal values are written down")
        reason = "the order of its keys" if found.reordered else reason
        if self._settings.strict and not found.close and not any(found.lone):
            self._differs(a, f"{self._both(a, b)} differs in {reason}.")
        else:
            self._put_aside(a.path, reason, a.place)

    def _compare_lines(self, a: LeftFile, b: LeftFile, names: FileNames) -> None:
        compare = text_files.compare_log if a.stored.is_log else text_files.compare_data
        found = compare(self._judge, a, a.text(), names.as_in_first_run(b.text()))
        self._found.set_aside += found.set_aside
        self._found.notes += found.notes
        if a.stored.is_log:
            self._found.doubts += found.doubts
        elif found.doubts:
            self._differs(a, f"{self._both(a, b)} differs.")
            self._found.notes += found.doubts
        elif len(found.notes) > 1:
            self._found.doubts.append(f"In `{a.path}`, each run has lines that the other lacks.")

    def _account_for(
        self, side: int, lone: list[LeftFile], written_by_other: set[Place | None]
    ) -> None:
        number, other = self._settings.numbers[side], self._settings.numbers[1 - side]
        read = {fact["file"] for fact in self._traces[1 - side].facts("leftover")}
        caching = {file.place for file in lone if file.path in read} - {None}
        own, others = (fetches(self._traces[run].processes) for run in (side, 1 - side))
        unexplained = []
        for file in lone:
            if file.path in read or file.place in caching:
                self._put_aside(file.path, f"run {other} read what run {number} left", file.place)
            elif own > others and file.author and file.author.process.role == "worker":
                self._put_aside(file.path, FETCHED_AHEAD, file.place)
            else:
                unexplained.append(file)
        if not unexplained:
            return
        sentence = f"Only run {number} writes {_listed([file.path for file in unexplained])}"
        certain = [file for file in unexplained if file.author and not file.stored.is_log]
        if not self._one_program:
            self._found.notes.append(f"{sentence}.")
        elif not any(file.author for file in unexplained):
            advice = "if another program wrote it meanwhile, pass --ignore-output"
            self._found.doubts.append(f"{sentence}; {advice}.")
        elif certain and (
            side or certain[0].place in written_by_other or not self._shared_a_folder()
        ):
            self._differs(certain[0], f"{sentence}.")
        else:
            advice = "if the program skips what it finds done, reset it with --before-each"
            self._found.doubts.append(f"{sentence}; {advice}.")

    def _shared_a_folder(self) -> bool:
        first, second = ({launch.root for launch in trace.launches} for trace in self._traces)
        return bool(first & second)

    def _both(self, a: LeftFile, b: LeftFile) -> str:
        elsewhere = f" (`{b.path}` in run {self._settings.numbers[1]})" if a.path != b.path else ""
        return f"`{a.path}`{elsewhere}"

    def _sizes(self, a: LeftFile, b: LeftFile) -> str:
        (first, second), x, y = self._settings.numbers, a.stored.size, b.stored.size
        if x == y:
            return " in its bytes"
        return f": it has {x:,} bytes in run {first} and {y:,} in run {second}"

    def _differs(self, file: LeftFile, sentence: str) -> None:
        self._found.differences.append(sentence)
        if self._found.divergence is None:
            trace = next(trace for trace in self._traces if file.launch in trace.launches)
            self._found.divergence = _divergence(file, trace)

    def _put_aside(self, what: str, reason: str, site: Place | None) -> None:
        self._set_aside.setdefault((reason, site), []).append(what)

    def _finish(self) -> FileComparison:
        for (reason, site), repeated in self._set_aside.items():
            names = list(dict.fromkeys(repeated))
            if len(names) > _MOST_NAMED:
                names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more like {names[0]}"]
            self._found.set_aside += [SetAside(name, reason, site) for name in names]
        if self._undescribed:
            self._found.notes.append(f"Other files whose bytes differ: {self._undescribed:,}.")
        return self._found


def _is_running_record(kind: Format) -> bool:
    return kind.is_text or kind is Format.TENSORBOARD


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"`{name}`" for name in names[:_MOST_NAMED]) + more


def _divergence(file: LeftFile, trace: Trace) -> Divergence:
    author = file.author
    message = f"`{file.path}` differs, though every draw and recorded tensor agrees."
    if author is None:
        message += " Native code or another program wrote it, so its line is not known."
    action = "follow what is written back to where it is computed, or pass --ignore-output"
    process, step = (author.process.name, author.step) if author else ("main", trace.step_count)
    return Divergence("other", message, action, process, step, file.place, None, settled=False)
