"""While a graph is captured nothing runs. What would have been recorded waits for each replay."""

from collections.abc import Callable

Action = Callable[[], None]


class Capture:
    def __init__(self) -> None:
        self.before_replay: list[Action] = []
        self.after_replay: list[Action] = []


# For the whole process, since a backward pass is captured on another thread.
current: Capture | None = None
