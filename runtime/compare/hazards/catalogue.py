"""The wording of every hazard. Detectors name an entry, and fill in its blanks."""

from enum import Enum
from typing import NamedTuple

from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Place

_DUPLICATE, _DISAGREE = "duplicate-stream", "ranks-disagree"
_SEED_EACH_WORKER = "seed it in each worker, from torch.utils.data.get_worker_info().seed"
_RANKS_SPLIT = "ranks split or shuffle one dataset differently, so their shares overlap."
_SHARED_COPY = "workers make the same draws, since each has a copy of one generator or one seed."


class Wording(NamedTuple):
    """What a report says of one fault."""

    kind: str
    message: str
    help: str
    rule: str | None = None


class Fault(Enum):
    """A mechanism that one run can show. Several share one public `kind`."""

    WORKERS_REPEAT = Wording(_DUPLICATE, _SHARED_COPY, _SEED_EACH_WORKER, "DET506")
    TASKS_REPEAT = Wording(
        _DUPLICATE,
        _SHARED_COPY,
        "seed a generator in each task, from the task's own number",
        "DET506",
    )
    WORKERS_RESTART = Wording(
        _DUPLICATE,
        "every epoch's workers start from the same copy of a generator.",
        _SEED_EACH_WORKER,
        "DET506",
    )
    STREAM_RESTARTS = Wording(
        _DUPLICATE,
        "training repeats its draws, since their generator starts over.",
        "seed it once, or from the step; give previews a generator of their own",
        "DET505",
    )
    FRESH_GENERATOR = Wording(
        _DUPLICATE,
        "training repeats its draws: every new torch.Generator() starts from one seed.",
        "create the generator once, outside the loop, and pass it in",
        "DET505",
    )
    SAMPLER_EPOCH = Wording(
        _DUPLICATE,
        "the sampler shuffles every epoch in the same order.",
        "call sampler.set_epoch(epoch) before each epoch",
        "DET507",
    )
    DATASET_EPOCH = Wording(
        _DUPLICATE,
        "the dataset makes the same draws in every epoch.",
        "seed it from the epoch; persistent workers never see set_epoch on the original",
        "DET507",
    )
    RANKS_REPEAT = Wording(
        _DUPLICATE,
        "every rank makes the same training draws, since all have one seed.",
        "add the rank to the seed, once the model is built",
        "DET505",
    )
    RANKS_SAME_BATCHES = Wording(
        _DUPLICATE,
        "every rank draws alike and trains on the same batches, so their losses are equal.",
        "give each rank its share with a DistributedSampler, or add the rank to the seed",
        "DET505",
    )
    RANKS_SPLIT = Wording(
        _DISAGREE, _RANKS_SPLIT, "give this draw a generator with the same seed on every rank"
    )
    RANKS_SAMPLER = Wording(_DISAGREE, _RANKS_SPLIT, "give the sampler the same seed on every rank")
    WORKERS_SPLIT = Wording(
        _DISAGREE,
        "each worker shuffles in its own way and then takes its slice, so the slices overlap.",
        "shuffle with one seed in every worker, or take the slice first",
    )
    GENERATORS_ALIKE = Wording(
        _DUPLICATE,
        "{count} generators start from one state and make the same draws side by side.",
        "give each a seed of its own, after any copying; np.random.SeedSequence.spawn makes them",
    )
    WHOLE_DATASET = Wording(
        _DUPLICATE,
        "each of {count} workers yields the same items, so every item comes {count} times.",
        "in __iter__, keep only this worker's share, by torch.utils.data.get_worker_info()",
    )
    SEED_REPLACED = Wording(
        _DUPLICATE,
        "{generator} is seeded again at {fixed}, always with {seed}, so runs with different "
        "seeds make the same draws.",
        "seed it again after that line, or give that code a generator of its own",
    )
    SEED_DEFAULTED = Wording(
        _DUPLICATE,
        "{generator} is seeded again with {seed}, the default of `{setting}`, so runs with "
        "different seeds make the same draws.",
        "set `{setting}` to the seed of the run",
    )
    REPLICAS_DIFFER = Wording(
        _DISAGREE,
        "the job is data-parallel, yet `{weight}` starts with other values on {second} than on "
        "{first}.",
        "build it from one seed, or broadcast it; DDP copies only the weights that it wraps",
    )
    REPLICAS_DRIFT = Wording(
        _DISAGREE,
        "`{weight}` starts out equal on {first} and {second}, and differs after two steps.",
        "average its gradients: have DistributedDataParallel wrap it, and call the wrapper",
    )
    ENTROPY_IN_DATA = Wording(
        "unseeded",
        "this line takes data from the operating system's entropy, which no seed reaches.",
        "draw from random.Random(seed) instead",
        "DET501",
    )
    ENTROPY_IN_SEED = Wording(
        "unseeded",
        "a seed is taken from the operating system's entropy, so every run has another.",
        "seed with a fixed number, or one from the command line",
        "DET502",
    )
    GAP = Wording(
        "gap",
        "{generator} moved with no record before {moment}.",
        "compiled code, a signal handler or a __del__ drew from it; only its state is compared",
    )

    def at(self, site: Place | None, origin: Place | None = None, **blanks: object) -> Hazard:
        kind, message, action, rule = self.value
        return Hazard(kind, message.format(**blanks), action.format(**blanks), site, origin, rule)
