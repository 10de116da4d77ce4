"""What a recording is asked to do. The launcher passes it down in one environment variable."""

import json
from typing import Any, NamedTuple

VARIABLE = "DETLINT_RECORDING"
ONE_THREAD = "one thread"  # a pin
SAMPLES_PER_SITE = 32  # enough for a report to show values where the runs part


class Options(NamedTuple):
    folder: str = ""
    root: str = ""  # paths beneath it are stored relative to it
    package: str = ""  # where detlint is, for an interpreter that does not have it
    xxhash: str = ""  # likewise
    results: bool = True
    every: int = 1
    spaced: bool = True  # a large model's weights may be hashed less often than `every` says
    samples: int = 0  # how many draws at each site keep their first values; -1 for all
    max_steps: int | None = None
    stoppable: bool = False  # `verify` may ask it to end between two steps
    max_bytes: int = 4 * 10**9
    stop_at: int | None = None  # keep the first checkpoint at or after this step; write no other
    steps_after: int | None = None  # how many steps to take after that checkpoint
    resumes: bool = False  # the program is expected to start from a checkpoint
    dump: tuple[str, ...] = ()  # patterns of modules whose outputs and gradients are saved
    syncs: bool = False  # count waits for the device, and transfers
    perturb: tuple[str, ...] = ()
    earlier_runs: tuple[int, int] | None = None  # when they ran, in nanoseconds since the epoch
    operators_from: int | None = None  # the step from which every operator is hashed
    statements: bool = False  # hash what each statement reads and makes
    filler: int = 0  # in such a pass, what uninitialised memory is filled with
    pins: tuple[str, ...] = ()  # in a probe, what is held fixed; see hooks/pins.py
    varied: str = ""  # the pin that gets other fixed values
    pin_start: tuple[int, float, float] = (0, 0.0, 0.0)  # a secret, the time and the monotonic time
    # Under `verify --fix`, the files to run from scratch copies; see hooks/patched_source.py.
    patched: tuple[tuple[str, str], ...] | None = None
    checkout: str = ""  # the root of a scratch checkout that the program runs from
    tree: str = ""  # the user's working tree, for which it stands
    commit: str = ""  # what it holds

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> "Options":
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in json.loads(text).items()
        }
        return cls(**fields)
