"""The trace format, shared by the writer and the reader. docs/trace-format.md describes it."""

import struct
from enum import Enum, IntEnum
from typing import NamedTuple

FORMAT = 1

MARKER = "detlint-trace.json"
LAUNCH_PREFIX = "launch-"
MANIFEST = "launch.json"
OUTPUT_LOG = "output.log"
UNTRACED = "untraced.txt"
FULL_MARKER = "full"
FACTS_SUFFIX = ".facts"
EVENTS_SUFFIX = ".events"
SOURCE_SUFFIX = ".source"
DUMPS_FOLDER = "dumps"
DUMP_SUFFIX = ".safetensors"
COPY_SUFFIX = ".written"
OUTLINE_SUFFIX = ".outline"
RUN_FOLDER_VARIABLE = "DETLINT_RUN_DIR"

# The kind comes last, so a record that a kill cut short reads as empty.
EVENT_FIELDS = (
    ("before", "Q"),
    ("after", "Q"),
    ("value", "Q"),
    ("time", "Q"),
    ("site", "I"),
    ("form", "I"),
    ("generator", "I"),
    ("count", "H"),
    ("flags", "B"),
    ("kind", "B"),
)
EVENT = struct.Struct("<" + "".join(code for _, code in EVENT_FIELDS))
MASK = 2**64 - 1
LONGEST_LINE = 300  # of the text that a place holds
IDENTIFIER_START = 6  # hex digits that are kept of a UUID which the program makes
PICKLED_CODE = "<dynamic-code>"  # the file of a function that cloudpickle has sent to a process
UNKNOWN = 0  # in place of a hash that could not be taken
LAZY_DEVICES = ("lazy", "xla")  # to read from one runs its graph early
NOT_ACCELERATORS = ("", "cpu", "meta", *LAZY_DEVICES)


class Kind(IntEnum):
    DRAW = 1
    SEED = 2  # value: the seed, or its hash
    RESEED = 3  # a seeding from the operating system
    RESTORE = 4
    CREATE = 5  # the first sight of a generator
    GAP = 6  # the generator moved with no record
    ENTROPY = 7
    LISTING = 8  # value: a hash of the order of the names
    SAMPLE = 9  # the first values of the record numbered `generator`, as three floats

    BATCH = 10  # one field of a batch; generator: its position
    LOSS = 11  # also marks a backward pass; before: the value as a float
    INITIAL = 12  # a weight before an optimiser's first step
    WEIGHT = 13  # a parameter or buffer after a step
    LOADED = 14  # a weight after load_state_dict
    FINAL = 15  # a weight at exit
    READBACK = 16  # before: the value as a float, if there is just one
    SAVED = 17
    DUMP = 18  # before: the number of its file; value: a hash of the file's data, or 0

    OPTIMIZER_STEP = 20  # count: 2 on an optimiser's first step
    EXPLICIT_STEP = 21
    FETCH = 22  # a loader's worker finished a batch
    STOP = 23  # recording ended early

    OPERATOR = 30  # only in the passes that `verify` adds; so are the next two
    OPERAND = 31  # its form is the input's
    SKETCH = 32  # three words of a tensor's hash, norm and sums; generator: the first's position

    SYNC = 40  # a wait for the device or a transfer; see sync_layout.py


class Flag:
    """Bits of `flags`. Plain integers, since the recorder combines them on every draw."""

    BACKGROUND = 1  # made by an import, the compiler or a tool: recorded, never compared
    NO_GRAD = 2
    BACKWARD = 4
    INIT = 8  # initialises a weight
    PRETRAINED = 16  # beneath from_pretrained
    LOADER_SEED = 32  # the number that a DataLoader takes each time it is iterated
    DAEMON = 64  # on a thread that the program does not wait for
    FETCHING = 128  # inside a dataset


class Writing(str, Enum):
    """What a `wrote` fact says was done to its path."""

    REPLACE = "replace"
    APPEND = "append"
    UPDATE = "update"  # opened for writing, with its content kept
    MOVE = "move"
    MENTION = "mention"  # handed to native code, which may or may not write it


class Place(NamedTuple):
    file: str
    line: int
    function: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Loader(NamedTuple):
    """A DataLoader, known by the line that built it."""

    place: Place | None
    dataset: str
    in_order: bool
    iterable: bool
    knows_epoch: bool  # the dataset has `set_epoch`, the method that trainers call


class Site(NamedTuple):
    user: Place | None
    library: Place | None
    module: str
    thread: str  # empty for the main thread
    loader: Loader | None
    callers: tuple[Place, ...] = ()  # the user's lines that lead to `user`, where they were kept

    @property
    def place(self) -> Place | None:
        return self.user or self.library


class Form(NamedTuple):
    """What an event produced. `name` is a generator's label, or a result's name."""

    operator: str
    shape: tuple[int, ...] = ()
    dtype: str = ""
    device: str = ""
    name: str = ""

    @property
    def is_on_accelerator(self) -> bool:
        return self.device not in NOT_ACCELERATORS


class Use(NamedTuple):
    """One draw of a line, and the backward pass that came next."""

    stack: tuple[Place, ...]  # the user's lines that led to the draw, from the inside out
    library: Place | None
    no_grad: bool
    backward: tuple[Place, ...]  # likewise for the backward pass
    in_graph: bool  # the pass went through the first operation after the draw
    in_eval_mode: bool  # a module was in eval mode for the draw, and not for the pass


class Numbered(NamedTuple):
    """The names that held the number of the rank, or of the worker, as a line drew."""

    place: Place | None
    role: str
    names: tuple[str, ...]


class Statement(NamedTuple):
    """One run of a statement, with the hashes of the plain values that it read and made."""

    place: Place | None
    number: int  # counts its runs from 1, or from -1 down the calls of the user's that it makes
    read: dict[str, int]
    made: dict[str, int]


class LoaderDetail(NamedTuple):
    """What is known of a DataLoader beyond its identity."""

    loader: Loader | None
    sampler: Place | None  # the line that built its DistributedSampler
    counts_epochs: bool  # an attribute of the dataset went up by one between two passes
    loop: Place | None = None  # where an iterable dataset goes over its items


class Seeding(NamedTuple):
    """One of the first fixed seedings of a global generator."""

    generator: str
    ordinal: int  # among that generator's, in its process
    stack: tuple[Place, ...]  # a library's lines that may hold the seed, and then the user's
    default_of: str = ""  # a library's setting, such as TrainingArguments.seed, at its default


class EntropyRead(NamedTuple):
    """A line of the user's that read the operating system's entropy."""

    call: str  # a method of SystemRandom, or "bytes"
    stack: tuple[Place, ...]  # in a dataset, only the lines inside it
    in_dataset: bool
    backward: tuple[Place, ...] = ()  # the stack of the next backward pass


class ReplicaWeight(NamedTuple):
    """A weight in one rank of a data-parallel job."""

    key: str
    name: str
    before: int  # its hash before the first step
    after: int  # and after the second
    is_trained: bool
    site: int | None  # of the draw that initialised its module


# The fact that `verify` stopped a process, with the number of its steps.
CUT_SHORT = "cut-short"


class Split(NamedTuple):
    """How a DTensor lies along one dimension of its device mesh."""

    ranks: int
    axis: int = 0  # of the tensor, if it is sharded
    strides: int = 1  # the axis is first cut into so many parts, and each of those among the ranks
    reduction: str = ""  # if it is partial instead: sum, avg, product, max or min


class Shard(NamedTuple):
    """A dump that is one rank's part of a DTensor."""

    number: int  # of the dump's file
    shape: tuple[int, ...]  # of the whole
    splits: tuple[Split, ...]  # without the dimensions along which it is replicated
    ranks: tuple[int, ...]  # that hold one whole between them, row-major over `splits`


# Facts that list draws by their numbers.
ROW_FACTS = ("overwritten", "rewritten")

# The operators of CREATE records.
FROM_ENTROPY = "start-up"
FROM_CONSTANT = "torch.Generator()"
FROM_CONSTRUCTOR = "constructor"
FROM_PARENT = "constructor, before a fork"
FROM_ELSEWHERE = "first use"

# The operator of an OPERATOR record that brings in data from Python or NumPy.
OUTSIDE = "lift_fresh"
SKETCH_SUMS = 10  # in the SKETCH records of one tensor
# Appended to the device of a result that was summed there, and so equals no host hash. Earlier
# releases summed in another way, and appended " checksum".
SUMMED = " column sums"
# The fact that a large model's weights were not hashed after every step, with the interval.
SPACED_WEIGHTS = "spaced-weights"
# Of the recorder, within the format. Revision 0 would have recorded otherwise a program that has
# either of the two facts below.
REVISION = 1
UNSCALED_LOSSES = "unscaled-losses"  # they were taken before a GradScaler multiplied them
SPLIT_STEPS = "split-steps"  # several calls of an optimiser's `step` were counted as one
# In the operator of a result that was hashed by a part of it. What follows says which part.
IN_PART = ", in part: "
# The fact that a site's readbacks were given the hash of an earlier one.
HASH_REUSED = "hash-reused"

_DOUBLE = struct.Struct("<d")


def float_to_bits(number: float) -> int:
    return int.from_bytes(_DOUBLE.pack(number), "little")


def bits_to_float(bits: int) -> float:
    return float(_DOUBLE.unpack(bits.to_bytes(8, "little"))[0])


def is_global(label: str) -> bool:
    return label.endswith(" global")
