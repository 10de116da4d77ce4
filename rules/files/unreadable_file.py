from detlint.rule import EngineRule


class UnreadableFile(EngineRule):
    """A file cannot be read as Python, so nothing in it was checked.

    Why it matters: a file that is skipped in silence looks like a clean one. The cause is a syntax
    error, bytes that do not fit the file's encoding, or a file that is not text. The other files
    are still checked. This rule runs whatever `select` says; only `ignore` turns it off.
    """

    code = "DET001"
    name = "unreadable-file"
    severity = "error"

    flagged = ("def train(:  # here\n    pass",)
    clean = ("def first[T](items: list[T]) -> T:\n    return items[0]",)
