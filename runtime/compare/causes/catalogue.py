"""Every reason why two runs part: its public cause, its words, and how well the traces show it."""

from dataclasses import dataclass
from enum import Enum

from detlint.runtime.compare.report import Evidence
from detlint.runtime.compare.source_facts import Varying
from detlint.runtime.store.layout import Form, is_global


@dataclass(frozen=True)
class Wording:
    """`message` and `help` are templates, which an explanation's details fill in."""

    cause: str
    message: str
    help: str
    rule: str | None = None
    evidence: Evidence = Evidence.OBSERVED
    symptom: bool = False  # two runs of one program do this only for some further reason
    settled: bool = True  # False if hashing every operator may give a better answer


_GUESS = Evidence.SUSPECTED
_NEVER = "{generator} is never seeded."
_LATE = "{generator} is seeded only after this draw."
_SYSTEM = "{generator} took its seed from the operating system."
_SHIFTS = "only {run} draws {draw} from {generator} here{effect}."
_LOADER = (
    "iterating a DataLoader takes a number from {generator}, even a validation loader that does "
    "not shuffle. Only {run} iterates one at step {step}, and that changes every later draw of "
    "training."
)
_OWN_GENERATOR = "give that loader its own generator: generator=torch.Generator()"
_REPLAY = "{run} makes this draw again in the backward pass, from another state: "
_TWO_DRAWS = "from the same state, one run draws {first} and the other {second}."
_OTHER_SEED = "{generator} gets another seed in each run{seeds}."
_FIXED_SEED = "derive the seed from fixed values only, such as the step, the rank and the worker"
_SAVE_STATE = "save the generator's state with the checkpoint, and restore it after all set-up"
_SAVE_REST = "save and restore the optimiser, the scheduler and the position in the data too"
_SORT = "iterate over sorted(...), or use a list or a dict"
_SAME_PLATFORM = "compare runs on one kind of machine, or accept the difference with --rtol"
_ONLY_ONE = "only in {run} does `{operator}` at this line change {tensor}{size}."
_EQUAL_INPUTS = "`{operator}`{where} got equal inputs and gave another output{size}."
_OPERATORS = "one run computes this with {first}, the other with {second}"
_PARTS = "one run computes this in {first:,} parts and the other in {second:,}"
_WORKERS = "the loader has {first} workers in one run and {second} in the other"
_DTYPES = "one run computes this in {first}, and the other in {second}"


class Reason(Enum):
    """What an explainer found. Several reasons share each public cause."""

    # Generators that no fixed seed reached.
    NEVER_SEEDED = Wording(
        "unseeded", _NEVER, "call {call} first, or give this draw a seeded generator", "DET503"
    )
    SEEDING_SKIPPED = Wording(
        "unseeded",
        _NEVER,
        "the seeding at {seeding} did not run here; check the condition above it, and remember "
        "that `if seed:` is false for 0",
        "DET503",
    )
    FRESH_INTERPRETER = Wording(
        "unseeded",
        "{generator} is never seeded in this process, which does not inherit its parent's seed.",
        "call {call} inside the task or the child, with a seed that the parent passes",
        "DET503",
    )
    RESEEDED_BY_FORK = Wording(
        "unseeded",
        "`random` reseeds itself from the operating system in every forked process.",
        "call {call} in the child",
        "DET503",
    )
    GLOBAL_FROM_SYSTEM = Wording("unseeded", _SYSTEM, "seed it with a fixed number", "DET502")
    OWN_FROM_SYSTEM = Wording(
        "unseeded", _SYSTEM, "pass it a seed; {call} does not reach it", "DET501"
    )
    FOUND_UNSEEDED = Wording(
        "unseeded",
        "nothing in the trace seeds {generator}, and each run finds it in another state.",
        "seed it inside the traced code",
    )
    SEEDED_LATE = Wording(
        "seeded-late",
        _LATE,
        "move the seeding ahead of the first draw, and of building the model",
        "DET504",
    )
    DRAWN_AT_IMPORT = Wording(
        "seeded-late",
        _LATE,
        "this line runs once, as its module is imported or its class defined, and so does a "
        "default argument; make the draw inside a function that is called after the seeding",
        "DET504",
    )

    # Seeds that differ.
    OTHER_SEED = Wording("different-seed", _OTHER_SEED, _FIXED_SEED)
    VARYING_SEED = Wording(
        "different-seed",
        _OTHER_SEED + " It may come from {source} ({line}).",
        _FIXED_SEED,
        "DET502",
    )
    ONE_SIDED_SEEDING = Wording(
        "different-seed",
        "only {run} {verb} {generator} at step {step}.",
        "do so in both runs, or use a generator of its own for what needs that state",
        symptom=True,
    )
    MOVED_AFTER_SEEDING = Wording(
        "different-seed",
        "this draw depends on {generator}, which has one seed but two states.",
        "give the draw a seeded generator of its own, so that other draws cannot move it",
        "DET101",
    )
    OTHER_ALGORITHM = Wording(
        "different-seed",
        "both runs use the seed {seed}, but for another kind of generator, or for another of the "
        "streams that it spawns.",
        "use one kind in both: RandomState(seed) gives the numbers of np.random.seed(seed)",
    )
    OTHER_WORKERS = Wording(
        "different-seed",
        _WORKERS + ", and a sample draws from the generator of whichever process loads it.",
        "seed a generator for each sample, from its index and the epoch",
    )

    # Batches that depend on the workers, with no draw.
    WORKERS_TAKE_TURNS = Wording(
        "order",
        _WORKERS + ". Each worker batches its own pass over an iterable dataset, and they take "
        "turns, so the items may come in another order.",
        "use as many workers in both, or give each worker whole batches in turn",
        evidence=_GUESS,
    )
    DATASET_CHANGES = Wording(
        "other",
        _WORKERS + ". It may be that the line below changes the dataset: a worker changes only "
        "its own copy, which is dropped after each epoch.",
        "copy an item before changing it, and keep no state in the dataset",
        evidence=_GUESS,
    )

    # Draws that only one run makes.
    EXTRA_DRAW = Wording(
        "extra-draw",
        _SHIFTS,
        "make the draw in both runs, or give it a generator of its own",
        symptom=True,
    )
    EXTRA_EVALUATION = Wording(
        "extra-draw",
        _SHIFTS,
        "evaluate inside torch.random.fork_rng(), or pass the evaluation a generator of its own",
        symptom=True,
    )
    EXTRA_DROPOUT = Wording(
        "extra-draw",
        _SHIFTS,
        "check that the module is in the same mode in both runs: train() or eval()",
        symptom=True,
    )
    EXTRA_LOADER = Wording("extra-draw", _LOADER, _OWN_GENERATOR, symptom=True)
    EXTRA_TRAINERS_LOADER = Wording(
        "extra-draw",
        _LOADER,
        _OWN_GENERATOR + "; if a trainer builds it, evaluate inside torch.random.fork_rng()",
        symptom=True,
    )
    SAMPLER_RUNS_AHEAD = Wording(
        "extra-draw",
        _WORKERS + ". Workers fetch ahead, so only in {run} does its sampler draw from "
        "{generator} at this point.",
        "give the sampler a generator that nothing else uses, and seed it anew for each epoch",
    )
    EXTRA_SHUFFLE = Wording(
        "extra-draw",
        "only in {run} does this loader's sampler draw from {generator} at step {step}.",
        "give both loaders the same `shuffle` or sampler, and iterate them equally often",
        symptom=True,
    )
    LONGER_LOOP = Wording(
        "extra-draw",
        "one run calls {draw} more times in a row here than the other.",
        "compare the lengths of the loops",
        symptom=True,
    )

    # Draws that both runs make, differently.
    OTHER_DRAW = Wording(
        "different-draw",
        _TWO_DRAWS,
        "draw in one shape and dtype, and slice or cast afterwards",
        symptom=True,
    )
    OTHER_BATCH_SIZE = Wording(
        "different-draw",
        _TWO_DRAWS,
        "draw the same shape in both, or give each sample a generator of its own",
        symptom=True,
    )
    OTHER_DRAW_ARGUMENTS = Wording(
        "different-draw",
        "from the same state, {draw} gives other values in each run.",
        "compare what each run passes to this call",
        symptom=True,
    )
    COMPILED_DRAW = Wording(
        "different-draw",
        "compiled code in {run} takes only a seed from {generator}, and makes its numbers with "
        "Inductor's own generator; the other run draws {draw}.",
        "set torch._inductor.config.fallback_random = True, or draw outside the compiled function",
    )
    DRAW_ON_OTHER_PLATFORM = Wording(
        "other",
        "from the same state, {draw} gives other values in each run, perhaps because its kernel "
        "depends on the environment ({changes}).",
        _SAME_PLATFORM,
        evidence=_GUESS,
        settled=False,
    )
    SWAPPED_DRAWS = Wording(
        "order",
        "both runs make the same draws here, but in another order, so each gets other numbers.",
        "build the layers, or make the draws, in the same order",
        symptom=True,
    )
    SWAPPED_SEEDS = Wording(
        "order",
        "both runs make the same draws, but seed their generator in another order.",
        "make them in the same order",
        symptom=True,
    )
    SWAPPED_WEIGHTS = Wording(
        "order",
        "both runs make the same draws, but they go to different parameters.",
        "build or initialise the layers in the same order",
        symptom=True,
    )
    MOVED_UNSEEN = Wording(
        "other",
        "{generator} was moved by code that detlint cannot see, and ends up differently.",
        "look for compiled code that draws from it",
    )
    OTHER_STATE = Wording(
        "other",
        "{generator} is in another state here, and nothing that was recorded says why.",
        "compare the two runs' draws before this one, with `detlint show --events`",
        symptom=True,
    )

    # Resumes and recomputations.
    GENERATOR_NOT_RESUMED = Wording(
        "state-not-restored",
        "{run} resumes from a checkpoint, but {generator} does not.",
        _SAVE_STATE,
        "DET511",
    )
    RESTORED_TOO_SOON = Wording(
        "state-not-restored",
        "{run} resumes and restores {generator}, but then {what} at {line} draws from it again.",
        "restore the state last: after building the model, and after reaching the next batch",
        "DET511",
    )
    OTHER_RESTORE = Wording(
        "state-not-restored",
        "{generator} is restored to a state that the other run does not have.",
        "check where that state was saved",
    )
    STATE_NOT_RESUMED = Wording(
        "state-not-restored",
        "{run} resumes from a checkpoint before this, and may have lost some of its state.",
        _SAVE_REST,
        evidence=_GUESS,
    )
    GLOBAL_NOT_REWOUND = Wording(
        "state-not-restored",
        _REPLAY + "the recomputation does not rewind torch's generator.",
        "leave preserve_rng_state=True, or restore the state before recomputing",
        "DET510",
    )
    OWN_NOT_REWOUND = Wording(
        "state-not-restored",
        _REPLAY + "checkpointing rewinds only torch's global generators.",
        "draw outside the checkpointed function, and pass the result in",
        "DET510",
    )

    # Races.
    THREADS_SHARE_GENERATOR = Wording(
        "race",
        "several threads draw from {generator}, so scheduling decides which gets which numbers.",
        "give each thread, or each task, a seeded generator of its own",
    )
    TASKS_SHARE_GENERATOR = Wording(
        "race",
        "a pool's tasks share their worker's generator, and land on any worker.",
        "seed a generator in each task, from the task's own number",
    )
    TASKS_LAND_ANYWHERE = Wording(
        "race",
        "these processes each have a generator, and share out the same number of draws "
        "differently in each run: a task goes to whichever is free.",
        "seed a generator in each task, from the task's own number",
    )
    LOADER_OUT_OF_ORDER = Wording(
        "race",
        "with in_order=False, the loader yields whichever worker's batch is ready first.",
        "remove in_order=False",
        "DET403",
    )
    THREADS_TRAIN = Wording(
        "race",
        "several threads train, so scheduling may decide what each one sees.",
        "train on one thread",
        evidence=_GUESS,
    )
    PROCESSES_SHARE_WEIGHTS = Wording(
        "race",
        "processes update shared weights, so scheduling may decide what each one sees.",
        "average their gradients in a fixed order, as DistributedDataParallel does",
        evidence=_GUESS,
    )
    SAVED_WHILE_TRAINING = Wording(
        "race",
        "a thread saves these tensors while training goes on, and may be changing them.",
        "hand the thread a copy: state_dict() alone shares the model's memory",
        evidence=_GUESS,
    )

    # Amounts of work.
    UNEQUAL_WORK = Wording(
        "other",
        "one run takes {first:,} {noun}, and the other {second:,}.",
        "if that is meant, compare with `--compare results`",
        symptom=True,
    )
    STARTS_OVER = Wording(
        "other",
        "{run} starts to train a new model at step {step}, where the other goes on with the old "
        "one. Every result before that agrees.",
        "find what decides when a trial stops: a pruner, early stopping or a time limit",
        symptom=True,
    )

    # What hashing every operator shows.
    UNFILLED_READ = Wording(
        "uninitialised",
        "this reads memory from `{operator}` that nothing has filled.",
        "initialise it, or allocate it with torch.zeros",
        "DET404",
    )
    UNSTEADY_KERNEL = Wording(
        "arithmetic",
        _EQUAL_INPUTS,
        "call torch.use_deterministic_algorithms(True), and fix the number of threads",
        "DET406",
    )
    OTHER_THREADS = Wording(
        "arithmetic",
        _EQUAL_INPUTS + " One run splits its work over {first} threads, the other over {second}.",
        "call torch.set_num_threads with the same number in every run",
    )
    OTHER_PLATFORM = Wording(
        "arithmetic", _EQUAL_INPUTS + " The environments differ ({changes}).", _SAME_PLATFORM
    )
    OTHER_LAYOUT = Wording(
        "arithmetic",
        _EQUAL_INPUTS + " They lie in memory in another order in each run.",
        "use one memory format in both, or accept the difference with --rtol",
    )
    OPERATORS_ROUND = Wording(
        "arithmetic",
        _OPERATORS + ", and they round differently{size}.",
        "use the same operators in both, or accept the rounding with --rtol",
        symptom=True,
    )
    PARTS_ROUND = Wording(
        "arithmetic",
        _PARTS + ", and kernels round in a way that depends on the shape{size}.",
        "use the same batch size in both, or accept the rounding with --rtol",
    )
    DTYPES_ROUND = Wording(
        "arithmetic",
        _DTYPES + ", and they round differently{size}.",
        "use one dtype in both, or accept the rounding with --rtol",
    )
    SHAPES_ROUND = Wording(
        "arithmetic",
        "`{operator}` gives {first} in one run and {second} in the other, and kernels add in an "
        "order that depends on the shape{size}.",
        "use the same shapes in both, or accept the rounding with --rtol",
    )
    OTHER_OPERATORS = Wording(
        "other", _OPERATORS + "{size}.", "compare the two lines", symptom=True
    )
    NOT_FOLLOWED = Wording(
        "other",
        "the values already differ here{size}. They cannot be followed further back, since "
        + _OPERATORS
        + ".",
        "compare what the joined parts are computed from: positions, masks and cached values",
        symptom=True,
    )
    OTHER_PARTS = Wording(
        "other",
        _PARTS + ", and their values differ before they are joined{size}.",
        "look for a result that depends on the rest of its batch, or on padding",
    )
    MIXES_ITEMS = Wording(
        "other",
        _PARTS + ", and their values differ{size}. It may be that `{operator}` at the line below "
        "takes in padding or other items: it combines {here:,} values in one run, {there:,} in "
        "the other.",
        "mask the padding, and keep each item's result apart from the rest of its batch",
        evidence=_GUESS,
    )
    OTHER_DTYPES = Wording("other", _DTYPES + "{size}.", "use one dtype in both")
    OTHER_ARGUMENT = Wording(
        "other",
        "`{operator}` gets another argument in each run ({changes}), and gives another "
        "result{size}.",
        "compare what each run passes to it",
        symptom=True,
    )
    OTHER_DRAW_ARGUMENT = Wording(
        "different-draw",
        "the draw `{operator}` gets another argument in each run ({changes}).",
        "compare what each run passes to this call",
        symptom=True,
    )
    OTHER_SETTING = Wording(
        "other",
        "the optimiser has another setting in each run ({changes}).",
        "give the optimiser the same settings, and the same schedule, in both",
        symptom=True,
    )
    ONE_SIDED_WRITE = Wording(
        "other",
        _ONLY_ONE,
        "do this work in both runs, or keep it from changing the model",
        symptom=True,
    )
    BATCH_NORM_UPDATE = Wording(
        "other",
        _ONLY_ONE + " In training mode, batch norm updates its statistics even under no_grad.",
        "call model.eval() before evaluating",
    )
    BATCH_NORM_RECOMPUTED = Wording(
        "other",
        "{run} runs this batch norm again in the backward pass, which updates {tensor} a second "
        "time{size}.",
        "keep batch norm out of checkpointed code, or restore its statistics after recomputing",
    )
    SKIPPED_WEIGHT = Wording(
        "other",
        "only in {run} does the optimiser update {tensor} at this step{size}.",
        "an optimiser skips a weight whose gradient is None: look for set_to_none, a frozen or "
        "detached part, or a reentrant checkpoint whose inputs need no gradient",
        symptom=True,
    )
    REPEATED_WRITE = Wording(
        "other",
        "{run} applies `{operator}` at this line more often than the other on the way to "
        "{tensor}{size}.",
        "compare how often each run passes this line",
        symptom=True,
    )
    LEFTOVER_GRADIENT = Wording(
        "other",
        "only in {run} does this backward pass leave gradients for the next step{size}.",
        "clear the gradients after it, or use torch.autograd.grad",
    )
    UNCLEARED_GRADIENT = Wording(
        "other",
        "only {run} adds this gradient to that of an earlier step{size}.",
        "call zero_grad() between the steps",
    )
    ACCUMULATED_GRADIENT = Wording(
        "other",
        "only {run} adds this gradient up over several backward passes{size}.",
        "weigh each pass by its share of the items: a mean of means is not the mean of them all",
    )
    OTHER_BATCH = Wording(
        "other",
        "this loader yields a batch of shape {first} in one run, and {second} in the other.",
        "compare batch_size, drop_last and the padding",
        symptom=True,
    )
    REORDERED = Wording(
        "order",
        "both runs compute the same values, but use them in another order here{size}.",
        "find what decides the order, and fix it",
        symptom=True,
    )

    # Differences with no explanation.
    FROM_OUTSIDE = Wording(
        "other",
        "the data that reaches this line already differs{size}, and no torch operator made it so.",
        "compare what each run computes in Python or NumPy, or reads from disk, before it",
        symptom=True,
    )
    FILLED_OUTSIDE = Wording(
        "other",
        "the data that reaches this line already differs{size}. No torch operator wrote it: a "
        "custom kernel or other native code filled the tensor from `{operator}` below.",
        "see whether that code adds with atomics, tunes itself by timing, or gets other arguments",
    )
    UNEXPLAINED = Wording(
        "other",
        "this {result} differs{size}, and no draw explains it.",
        "`detlint verify` can rerun the program with every operator hashed, to find the line",
        symptom=True,
        settled=False,
    )

    # These are added to the words of a difference: as a guess, or once reruns have confirmed them.
    NOT_REPEATED = Wording(
        "other",
        "Two more runs, with every operator hashed, agreed.",
        "suspect timing, compiled kernels, or memory that nothing has filled",
    )
    THREADED_KERNEL = Wording(
        "other",
        "compiled code splits its work over threads. Three reruns on one thread, with "
        "deterministic kernels, agree.",
        "call torch.use_deterministic_algorithms(True), or set OMP_NUM_THREADS=1",
    )
    LEFTOVER_FILE = Wording(
        "other",
        "only the later runs, which agree, find {file} as an earlier one left it.",
        "make what is loaded from that file equal to what the first run computes",
    )
    READ_BACK = Wording(
        "other",
        "it reaches the later results through this line, which loads the same path.",
        "if the file is a cache, make its name depend on all that its content depends on",
    )
    SET_ORDER = Wording(
        "order",
        "the order of a set reaches this line, and changes from run to run.",
        _SORT,
        "DET401",
    )
    STRING_HASHES = Wording(
        "order",
        "the order of a set of strings, or a string's hash, reaches this line.",
        "find the set that feeds it, and iterate over sorted(...)",
        "DET401",
    )
    LISTING_ORDER = Wording(
        "order",
        "a directory is listed in another order in each run, and that order reaches the data.",
        "wrap the listing in sorted(...)",
        "DET402",
    )
    COMPLETION_ORDER = Wording(
        "race",
        "results are gathered in the order in which they finish.",
        "gather them in the order in which they were submitted",
        "DET403",
    )
    THREADS_COLLECT = Wording(
        "race",
        "threads or processes add their results in the order in which they finish.",
        "give each result a fixed position",
        "DET403",
    )
    CLOCK = Wording(
        "other",
        "a value from the clock reaches the computation.",
        "count steps instead, or use another value that every run agrees on",
    )
    PROCESS_ID = Wording(
        "other",
        "the id of a process or a thread reaches the computation.",
        "use the rank or the worker's number instead",
    )
    SYSTEM_ENTROPY = Wording(
        "unseeded",
        "randomness from the operating system, which no seed reaches, enters the computation.",
        "draw from a seeded generator instead; if a library makes up an id here, pass one",
        "DET501",
    )
    HASH = Wording(
        "other",
        "hash() reaches the computation, and Python changes a string's on every run.",
        "use a fixed hash, such as zlib.crc32",
    )
    ADDRESS = Wording(
        "other",
        "id() reaches the computation, and an object has another address in every run.",
        "use a name or an index instead",
    )
    NUMBA_GENERATOR = Wording(
        "unseeded",
        "code that Numba compiles draws from Numba's own generator, which a seeding outside such "
        "code does not reach.",
        "seed it inside a jitted function, or pass in a seeded np.random.Generator",
    )
    UNFILLED = Wording(
        "uninitialised",
        "the data comes from memory that was never cleared.",
        "fill all of it, or allocate it with zeros",
        "DET404",
    )


SUSPICION = "{known} It may be that {suspicion}"
CONFIRMATION = "{suspicion} Reruns agree while {pin} is held fixed, and part when it alone changes."
FURTHER_CAUSE = " Reruns confirm another cause, at {line}: {suspicion}"
NEAREST = " The line below is the nearest such one in the source."
PINS = {
    Varying.SET: "PYTHONHASHSEED",
    Varying.HASH: "PYTHONHASHSEED",
    Varying.LISTING: "that order",
    Varying.CLOCK: "the clock at this line",
    Varying.PROCESS_ID: "the id at this line",
    Varying.ENTROPY: "what this line gets from the system",
}
FIRST_VALUE = (
    "Two more runs first part in `{name}` at the line below, where all the numbers, text and "
    "arrays that it reads agree."
)
LOOK_BENEATH = (
    "look in what that line calls, and the objects that it uses, for a generator of their own, "
    "a hash table's order, or threads"
)
SORT_BENEATH = "sort what that line gives, or set PYTHONHASHSEED if the set is inside a library"
UNMEASURED = ", by an amount that could not be measured"
SIZE = " (relative difference {size})"
GROWING_SIZE = " (relative difference {size}, which grows to {largest})"
CHANGE = "{name}: {first} against {second}"

_LONGEST_VALUE = 60
_GLOBALS = {
    "torch global": ("torch's global generator", "torch.manual_seed(seed)"),
    "numpy global": ("NumPy's global generator", "np.random.seed(seed)"),
    "random global": ("the `random` module's generator", "random.seed(seed)"),
}


def generator_name(label: str) -> str:
    if label in _GLOBALS:
        return _GLOBALS[label][0]
    return f"torch's global {label.split()[1]} generator" if is_global(label) else "this generator"


def seeding_call(label: str) -> str:
    """The call that seeds this global generator, or that a user expects to reach this other one."""
    if is_global(label):
        return _GLOBALS.get(label, _GLOBALS["torch global"])[1]
    if label.startswith("numpy"):
        return "np.random.seed()"
    return "random.seed()" if label.startswith("random") else "a global seed"


def describe(form: Form) -> str:
    shape = f" {list(form.shape)}" if form.shape else ""
    operator = form.operator.partition(".")[0] if form.device else form.operator  # no overload
    return f"`{operator}`{shape} {form.dtype}".strip()


def changes(first: dict[str, str], second: dict[str, str]) -> str:
    """Each entry that differs, with both values; empty if none does."""
    return "; ".join(
        CHANGE.format(name=name, first=_short(first.get(name)), second=_short(second.get(name)))
        for name in {**first, **second}
        if first.get(name) != second.get(name)
    )


def _short(value: str | None) -> str:
    if value is None:
        return "unset"
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
