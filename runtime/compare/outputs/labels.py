"""What the label of a number suggests that it is. This is a guess from spelling.

The last word decides, as in English: `step_time` is a time, and `time_loss` is a loss.
"""

import functools
import re
from enum import Enum, auto


class Meaning(Enum):
    """What a label says."""

    NOTHING = auto()  # no label, or one such as `epoch` that fits any measure of work
    UNKNOWN = auto()
    METRIC = auto()
    TIME = auto()
    FORECAST = auto()  # a time that may be longer than the run
    RATE = auto()
    MAYBE_TIMED = auto()  # `survival_time`, `speed`: the clocks have to bear it out
    MEMORY = auto()
    MAYBE_MEMORY = auto()  # `memory` may also count a replay buffer: it needs a unit
    LOAD = auto()  # of a processor
    PROCESS = auto()
    PORT = auto()


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_UNITS = _set("ns us ms s sec secs second seconds millis milliseconds minute minutes hour hours")
_ONLY_TIME = _set("elapsed runtime walltime wallclock took")
_TIME = _ONLY_TIME | _UNITS | _set("time times timing timings duration dur latency dt wall")
_FORECAST = _set("eta remaining left estimated")
_RATE = _set("fps sps ips wps ups qps throughput mfu flops gflops tflops speedup")
_SPEED = _set("speed perf clock")
_PROCESSORS = _set("cpu cuda gpu self")
_LOAD = _set("load percent usage util utilisation utilization")
_BYTES = _set("bytes kb mb gb kib mib gib")
_ONLY_MEMORY = _set("rss maxrss vms vram ram allocated reserved heap")
_MEMORY = _set("mem memory peak")
_MEASURED_MEMORY = _set("max peak gpu cuda cpu host device process free")
_METRIC = _set(
    "loss losses acc accuracy error err reward rewards return score ppl perplexity f1 auc auroc "
    "mse mae rmse nll kl norm lr precision recall bleu rouge wer iou map entropy metric"
)
# Words that change nothing about what is measured.
_FILLER = _set(
    "avg average mean median total max min std best last so far is was of in after the a "
    "taken spent used usage use cost p percentile"
)
# The work that a training script times. Of a section, little else is ever reported.
_SECTIONS = _set("data load loading forward backward fwd bwd optimizer compile setup")
_WORK = _SECTIONS | _set(
    "step steps epoch epochs iter iters iteration it batch train training eval evaluation val "
    "valid validate validation test predict inference update "
    "run fit cpu gpu cuda process execution save sample token done finished"
)
_PROGRESS = _set("checkpoint ckpt step epoch iter")
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|/")


def words(label: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(label) if word != "/"]


@functools.lru_cache(maxsize=4096)
def meaning(label: str) -> Meaning:
    spelt = [word.lower() for word in _WORD.findall(label)]
    if len(spelt) > 2 and spelt[-2] == "/" and _UNITS & {spelt[-1], spelt[-3]}:
        spelt[-2] = "per"
    every = [word for word in spelt if word != "/"]
    said = [word for word in every if word not in _FILLER]
    if said[-2:-1] == ["per"]:
        if said[-1] in _UNITS:
            return Meaning.METRIC if _METRIC.intersection(said[-3:]) else Meaning.RATE
        said = said[:-2]
    if (
        _PROCESSORS.intersection(said)
        and (_PROCESSORS | _LOAD).issuperset(said)
        and (_LOAD.intersection(every) or "%" in label)
    ):
        return Meaning.LOAD
    if all(word in _WORK for word in said):
        return Meaning.MAYBE_TIMED if _SECTIONS.intersection(said) else Meaning.NOTHING
    return _of_last_word(said, every) or _of_other_words(said)


def names_the_clock(label: str) -> bool:
    """`eval_runtime`, `steps_per_second`: no simulation or optimiser calls its own values so."""
    said = words(label)
    is_rate = said[-2:-1] == ["per"] and said[-1] in _UNITS
    return is_rate or bool(_ONLY_TIME.intersection(said))


def measures_work(label: str) -> bool:
    """`epoch_time`, `total_seconds`, `peak_gpu_memory`: it says what was measured, and of what."""
    said = words(label)
    return meaning(label) is Meaning.MEMORY or not {"total", "wall", *_WORK}.isdisjoint(said)


def is_about_speed(label: str) -> bool:
    """Before a duration, as in `Speed: 1.8ms`, that can only be the program's own."""
    return (_SPEED | _WORK | _FILLER).issuperset(words(label))


def name_holds_a_result(first: str, second: str) -> bool:
    """Whether two names of files differ by a score or a step, or are two plain words."""
    a, b = (_NUMBER.split(name) for name in (first, second))
    if len(a) == len(b) == 1:
        stems = [name.partition(".")[0] for name in (first, second)]
        return all(stem.isalpha() and stem[1:].islower() and len(stem) < 7 for stem in stems)
    return a[::2] == b[::2] and any(
        x != y and (_METRIC | _PROGRESS).intersection(words(label)[-1:])
        for label, x, y in zip(a[::2], a[1::2], b[1::2], strict=False)
    )


def _of_last_word(said: list[str], every: list[str]) -> Meaning | None:
    last = said[-1]
    if last in _METRIC:
        return Meaning.METRIC
    if last in _RATE:
        return Meaning.RATE
    if last == "eta" or (_FORECAST.intersection(said) and _TIME.intersection(said)):
        return Meaning.FORECAST
    if last in _TIME:
        subject = [word for word in said if word not in _TIME][-1:]
        plain = _ONLY_TIME.intersection(said[-3:]) or (_WORK | _METRIC).issuperset(subject)
        return Meaning.TIME if plain else Meaning.MAYBE_TIMED
    if last in _ONLY_MEMORY or (last in _BYTES and (_MEMORY | _ONLY_MEMORY).intersection(said)):
        return Meaning.MEMORY
    if last in _MEMORY:
        measured = last != "peak" and _MEASURED_MEMORY.intersection(every)
        return Meaning.MEMORY if measured else Meaning.MAYBE_MEMORY
    if last in ("pid", "ppid", "tid") or said[-2:] in (["process", "id"], ["thread", "id"]):
        return Meaning.PROCESS
    return Meaning.PORT if last == "port" else None


def _of_other_words(said: list[str]) -> Meaning:
    if _METRIC.intersection(said[-2:]):  # `loss/train`
        return Meaning.METRIC
    if (_TIME | _RATE | _SPEED).intersection(said):
        return Meaning.MAYBE_TIMED
    return Meaning.MAYBE_MEMORY if (_MEMORY | _ONLY_MEMORY).intersection(said) else Meaning.UNKNOWN
