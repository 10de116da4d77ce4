"""What the source says that a line depends on: by scopes and imports, never by equal names."""

import textwrap
from types import SimpleNamespace

import pytest

from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Place, Site

HELPERS = """
    import time
    def stamp(rows):
        return [time.time() for _ in rows]  # clock
    def count(rows):
        unused = set(rows)
        return len(rows)
"""
# Each line that must be found names its kind in a comment. `use(...)` is asked about.
PROGRAMS = {
    "another function's variable": """
        def check():
            rows = {"a", "b"}
        def load(read):
            rows = read()
            use(rows)
    """,
    "a value that is replaced": """
        rows = set(words)
        rows = [1, 2]
        use(rows)
    """,
    "a function that is only spelled like a clock": """
        def time(): return 1
        use(time(), schedule.now(), queue.empty())
    """,
    "an alias": """
        from time import perf_counter as tick
        start = tick()  # clock
        use(start)
    """,
    "orders that are lost": """
        import os
        names = os.listdir()
        names.sort()
        use(sorted(set(words)), len({a, b}), word in {"a", "b"}, names, {1, 2})
    """,
    "a key, which keeps ties in their order": """
        use(sorted(set(words), key=len))  # set
    """,
    "a table that a loop fills": """
        ids = {}
        for word in set(words):  # set
            ids[word] = len(ids)
        use(ids["a"])
    """,
    "a list that another function fills": """
        import glob
        def fill(target):
            target.extend(glob.glob("*"))  # listing
        rows = []
        fill(rows)
        use(rows)
    """,
    "an object's methods": """
        import os
        class Data:
            def __init__(self, salt):
                self.salt = salt
            def __getitem__(self, i):
                return self.salt + hash(i)  # hash
        use(Data(os.getpid()))  # process id
    """,
    "another file": """
        import helpers
        from helpers import count
        use(helpers.stamp(rows), count(rows))
    """,
    "a thread's list": """
        import threading
        rows = []
        def load():
            rows.append(1)  # thread
        threading.Thread(target=load).start()
        use(rows)
    """,
    "compiled code with a generator of its own": """
        import numba, numpy as np
        @numba.njit(cache=True)
        def noise():
            return np.random.rand(3)  # numba
        use(noise(), np.random.rand(3))
    """,
}


def ask(folder, files, question="origins"):
    """The kinds and the comments of the lines found, for the line that holds `use(`."""
    sites = []
    for name, text in files.items():
        lines = textwrap.dedent(text).split("\n")
        (folder / name).write_text("\n".join(lines))
        number = next((n for n, line in enumerate(lines, 1) if "use(" in line), 2)
        sites.append(Site(Place(name, number, "", lines[number - 1].strip()), None, "", "", None))
    process = SimpleNamespace(
        sites=sites, parent=None, facts={}, launch=SimpleNamespace(root=folder)
    )
    found = getattr(source_facts(), question)(process, sites[0].user)
    assert all(each.place.text.endswith(f"# {each.kind.value}") for each in found), found
    return sorted(each.kind.value for each in found)


@pytest.mark.parametrize("name", PROGRAMS)
def test_exactly_the_marked_lines_are_found(tmp_path, name):
    text = PROGRAMS[name]
    marked = text + HELPERS if "helpers" in text else text
    expected = sorted(line.partition("# ")[2] for line in marked.split("\n") if "# " in line)
    assert ask(tmp_path, {"train.py": text, "helpers.py": HELPERS}) == expected


def test_a_parameter_is_followed_to_its_caller_in_another_file(tmp_path):
    library = "\ndef encode(text, words):\n    use(words)\n"
    script = "\nfrom library import encode\nencode({a, b}, list(\n    set(c)))  # set\n"
    assert ask(tmp_path, {"library.py": library, "train.py": script}) == ["set"]


def test_only_the_loops_that_repeat_a_line_decide_how_often_it_runs(tmp_path):
    text = """
        import time
        while time.time() < 0:
            pass
        def step():
            use()
        for _ in range(9):
            step()
            late = time.monotonic() > 5  # clock
            if late:
                break
    """
    assert ask(tmp_path, {"train.py": text}, "deciders") == ["clock"]


def test_a_file_that_does_not_parse_gives_no_suspect(tmp_path):
    assert ask(tmp_path, {"train.py": "\nuse(set(words)\n"}) == []


def test_no_reason_has_the_words_of_another():
    """An enum would silently make the second an alias of the first."""
    assert len(Reason) == len(Reason.__members__)
