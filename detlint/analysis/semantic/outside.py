"""What the rest of a project contributes to one file's findings.

It is plain data, since nodes never cross a file boundary, so equal data means equal findings. A
call, function, class or import of the file goes by its number among those of its type.
"""

from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import libcst as cst

from detlint.analysis.syntax.tree import Tree

Fact = TypeVar("Fact")
_NONE: Mapping[Any, Any] = {}
# What a loader's workers call, on a dataset or on an object that collates.
FETCHING_METHODS = ("__getitem__", "__iter__", "__call__")
# In place of a seeding's parameter: it takes the same seed on every call.
CONSTANT_SEED = "="


class Link(NamedTuple):
    """One line on the way from a finding to its cause."""

    path: str  # relative to the project's root
    row: int
    column: int
    message: str


class Act(str, Enum):
    """What running some code can do that a rule asks about."""

    DRAW = "draw"  # from a global generator, for anything but the next two
    WEIGHTS = "weights"
    DROPOUT = "dropout"
    SEED = "seed"
    SEED_DEVICE = "seed device"  # the generators of accelerators alone
    MAY_SEED = "may seed"  # calls unseen code that might
    RESTORE = "restore"  # a generator's state
    LOAD_WEIGHTS = "load weights"
    RESUME = "resume"  # loads an optimiser or a step from a checkpoint
    STEP = "step"  # trains, outside any loop
    TRAIN = "train"  # trains in a loop
    SET_EPOCH = "set epoch"
    SHUFFLE_BY_EPOCH = "shuffle by epoch"  # makes a sampler that needs `set_epoch`


class Effect(NamedTuple):
    """The first time that a call, with all that it leads to, does one thing."""

    act: Act
    library: str = ""  # the name of a `Library`
    later: bool = False  # when a loader or a trainer gets to it, not during the call
    label: str = ""  # how to name a draw; for a seeding, the parameter that is its seed
    chain: tuple[Link, ...] = ()


class Sketch(NamedTuple):
    """As much of a `Value` as crosses files, by the names of its kind and device."""

    kind: str
    device: str
    dtype: str | None = None


class Arbitrary(str, Enum):
    """A collection whose order no seed fixes."""

    LISTING = "listing"
    SET = "set"  # of strings
    FROM_SET = "from set"  # a sequence in a set's order


class Unordered(NamedTuple):
    """Such a collection, and the line that makes it."""

    kind: Arbitrary
    made: Link


class Callee(NamedTuple):
    """What a call runs in other files."""

    effects: tuple[Effect, ...]  # in the order that they happen
    complete: bool  # False if the call may run something else instead
    returns: Sketch | None = None
    parameters: tuple[str, ...] = ()  # those that the call can fill
    readback: Link | None = None  # where it does no more than read its argument to the host
    unordered: Unordered | None = None  # what it returns
    is_loader: bool = False  # a subclass of `DataLoader` that hands its options on to that


class HotCaller(NamedTuple):
    """Why a function runs on every step, where that takes another file or a stored callable."""

    unit: str
    why: str
    chain: tuple[Link, ...]
    arguments: tuple[tuple[str, Sketch], ...]


class Served(NamedTuple):
    """What the loaders of other files do with a dataset or a collating class."""

    cloned: Link | None  # a loader copies it into workers, and reseeds nothing there
    sent: Link | None  # its batches go to the device
    shared: Link | None  # as `cloned`, with more than one worker


class User(NamedTuple):
    """Another file that names a function or a class."""

    path: str
    text: str  # how it spells it; empty if it renames it, or looks it up by a computed name


class Outside(NamedTuple):
    """The default is a file that stands alone."""

    callees: Mapping[int, Callee] = _NONE
    hot: Mapping[int, HotCaller] = _NONE
    bases: Mapping[int, tuple[str, ...]] = _NONE  # what a class inherits through other files
    served: Mapping[int, Served] = _NONE
    imports: Mapping[int, tuple[Effect, ...]] = _NONE  # for a script, what each import runs
    # What fixtures do for a test, or what a script's imports could do in calls that we cannot see.
    unseen: tuple[Effect, ...] = ()
    users: Mapping[str, tuple[User, ...]] = _NONE  # of the top level's definitions, by name
    near_accelerator: bool = False  # it imports from a project that uses one


class Elsewhere:
    """`Outside`, by node."""

    def __init__(self, outside: Outside, tree: Tree) -> None:
        self._outside, self._tree = outside, tree
        self.users, self.near_accelerator = outside.users, outside.near_accelerator

    def callee(self, call: cst.CSTNode | None) -> Callee | None:
        return self.callees.get(call) if self._outside.callees and call else None

    def effects(self, call: cst.CSTNode, *acts: Act) -> list[Effect]:
        callee = self.callee(call)
        return [each for each in callee.effects if each.act in acts] if callee else []

    def anywhere(self, *acts: Act) -> list[Effect]:
        """Those of any call or import of the file, and those that may happen out of sight."""
        callees = (callee.effects for callee in self._outside.callees.values())
        groups = (*callees, *self._outside.imports.values(), self._outside.unseen)
        return [each for group in groups for each in group if each.act in acts]

    def unseen(self, *acts: Act) -> list[Effect]:
        return [each for each in self._outside.unseen if each.act in acts]

    @cached_property
    def callees(self) -> dict[cst.CSTNode, Callee]:
        return self._by_node(self._outside.callees, cst.Call)

    @cached_property
    def hot(self) -> dict[cst.CSTNode, HotCaller]:
        return self._by_node(self._outside.hot, cst.FunctionDef)

    @cached_property
    def bases(self) -> dict[cst.CSTNode, tuple[str, ...]]:
        return self._by_node(self._outside.bases, cst.ClassDef)

    @cached_property
    def served(self) -> dict[cst.CSTNode, Served]:
        return self._by_node(self._outside.served, cst.ClassDef)

    @cached_property
    def imports(self) -> dict[cst.CSTNode, tuple[Effect, ...]]:
        return self._by_node(self._outside.imports, cst.Import, cst.ImportFrom)

    def _by_node(self, facts: Mapping[int, Fact], *types: Any) -> dict[cst.CSTNode, Fact]:
        nodes = self._tree.all(*types) if facts else []
        return {nodes[number]: fact for number, fact in facts.items()}
