"""The `state` fact: what a program holds as it takes a step next to a checkpoint."""

from typing import Literal, NamedTuple

from detlint.runtime.store.layout import Place

# The fact that the first run of `verify --resume` has its checkpoint, with the step.
KEPT_CHECKPOINT = "kept-checkpoint"
# The fact that it was ended because it was about to write the next.
ENDED_BEFORE_SAVE = "ended-before-save"
# A detail of a read: an earlier run of this `verify` wrote the file.
LEFT_BY_EARLIER_RUN = "left"
# The subject of a save that is made beside the training thread.
IN_THREAD = "thread"

Moment = Literal[
    "first",  # a process's first step
    "saved",  # the first step after a checkpoint
    "restarted",  # likewise, where the process has read the checkpoint back
    "later",  # one of the few steps after those, or after a first step that follows a read
]
PieceKind = Literal[
    "parameters",
    "buffers",
    "mode",  # how many of a model's layers are in training mode
    "optimizer",
    "settings",  # of an optimiser
    "scheduler",
    "scaler",
    "generator",  # only its name and number: its states are in the events
    "loader",  # a DataLoader's pass over its data
    "stream",  # the lists that a suspended generator function holds
    "holder",  # an object of the user's that is, or has, a model, tensor, generator or data set
    "object",  # any other object of the user's
    "library",  # a library's sampler, or its object with a `state_dict`
    "variables",
]
ActionKind = Literal["save", "read", "load optimizer", "build scheduler", "load stream"]
ValueKind = Literal[
    "count",
    "number",
    "array",  # or a collection of them
    "shadow",  # likewise, with the shape of a weight: as a rule an average, or a momentum
    "other",
]


class Value(NamedTuple):
    text: str
    hash: int  # UNKNOWN if it was not read
    kind: ValueKind = "other"
    length: int = 0  # of a list or a deque


class Piece(NamedTuple):
    """One object's state."""

    kind: PieceKind
    owner: str  # its class
    variable: str  # the shortest expression that leads to it from the user's variables
    built: Place | None
    values: dict[str, Value]


class Action(NamedTuple):
    """Something that the program did about a checkpoint since the last step."""

    kind: ActionKind
    row: int
    place: Place | None
    subject: str = ""  # the path that was read, or the object's class
    trainer: str = ""  # the library that did it for the program
    # Of a save: the kinds of state, and the keys, that it holds. Of a load or a scheduler: the
    # optimiser's settings afterwards, as `name=value`.
    details: tuple[str, ...] = ()


class Snapshot(NamedTuple):
    moment: Moment
    row: int
    stack: tuple[Place, ...]
    actions: tuple[Action, ...]
    pieces: tuple[Piece, ...]
    at_save: tuple[Piece, ...] = ()  # as the checkpoint was written, without the large tensors
