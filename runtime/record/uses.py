"""What the run did with a line's draws. Only a line's first few are followed, so this costs little.

Hazards need it: a repeat is a fault in training, and the point of a preview.
"""

import os
import sys
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, modules, native, tensors, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import EntropyRead, Flag, Numbered, Use

_PASSES = 3  # backward passes up to which one line's draws are followed
_LARGEST_SEARCHED = 500  # entries of an object or a dictionary
_NEVER_FOLLOWED = Flag.BACKGROUND | Flag.BACKWARD | Flag.INIT | Flag.LOADER_SEED


class _Line(NamedTuple):
    """A site without its module: a model has few lines that draw, and many layers."""

    user: RawPlace | None
    library: RawPlace | None
    no_grad: bool


class _Waiting(NamedTuple):
    """A draw since the last backward pass."""

    stack: tuple[RawPlace, ...]
    next_node: int  # the number that autograd gives to the next operation
    in_eval_mode: set[int]  # the ids of modules


SEEN: set[tuple[int, int]] = set()  # sites, with their flags, whose next draw needs no call here
_due_again: list[tuple[int, int]] = []
_waiting: dict[_Line, _Waiting] = {}
_followed: Counter[_Line] = Counter()
_entropy_reads: set[tuple[RawPlace, ...]] = set()
_entropy_waiting: list[EntropyRead] = []
native.add_queues(_waiting, _entropy_waiting)


def forget() -> None:
    for table in (SEEN, _due_again, _waiting, _followed, _entropy_reads, _entropy_waiting):
        table.clear()


def follow(at: tuple[int, int], is_bulk: bool) -> None:
    """Note the circumstances of the draw that was just made at a site."""
    SEEN.add(at)
    flags = at[1]
    if flags & _NEVER_FOLLOWED:
        return
    user, library, _ = frames.find(frames.caller())
    line = _Line(frames.raw_place(user), frames.raw_place(library), bool(flags & Flag.NO_GRAD))
    if user and is_bulk and line not in _followed:
        _record_numbered(user)
    _followed[line] += line not in _waiting
    if THREAD.loader or THREAD.name or flags & Flag.FETCHING or _followed[line] > _PASSES:
        return
    _due_again.append(at)
    if tensors.torch is not None and line not in _waiting:
        next_node = tensors.torch._C._autograd._get_sequence_nr()
        _waiting[line] = _Waiting(frames.user_stack(user), next_node, _modules_in_mode(False))


def follow_entropy(call: str) -> None:
    frame, in_dataset = frames.caller(), bool(THREAD.flags & Flag.FETCHING)
    stack = frames.user_stack(frame, stop_at_loader=in_dataset)
    if stack not in _entropy_reads:
        _entropy_reads.add(stack)
        _entropy_waiting.append(EntropyRead(call, RECORDER.places(stack), in_dataset))
        RECORDER.log.fact("entropy", _entropy_waiting[-1])


def at_backward(losses: Any) -> None:
    """Say of each waiting draw whether this backward pass goes through what came after it."""
    if not (_waiting or _entropy_waiting) or THREAD.name:  # each thread numbers its own nodes
        return
    nodes, training = _nodes_behind(losses), _modules_in_mode(True)
    backward = RECORDER.places(frames.user_stack(frames.caller()))
    while _entropy_waiting:
        RECORDER.log.fact("entropy", _entropy_waiting.pop()._replace(backward=backward))
    for line, draw in _waiting.items():
        use = Use(
            stack=RECORDER.places(draw.stack),
            library=RECORDER.place(line.library),
            no_grad=line.no_grad,
            backward=backward,
            in_graph=draw.next_node in nodes,
            in_eval_mode=not training.isdisjoint(draw.in_eval_mode),
        )
        RECORDER.say_once("use", use)
    SEEN.difference_update(_due_again)
    _due_again.clear()
    _waiting.clear()


def _modules_in_mode(training: bool) -> set[int]:
    return {id(module) for module in modules.tracked() if vars(module).get("training") is training}


def _nodes_behind(losses: Any) -> set[int]:
    with tensors.torch._C.DisableTorchFunction():
        pending = [loss.grad_fn for loss in losses if tensors.is_tensor(loss)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return {node._sequence_nr() for node in seen}


def own_rank() -> int | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else None


def _record_numbered(frame: FrameType) -> None:
    """The variables and attributes at hand that hold the number of this rank, or of this worker."""
    worker = tensors.torch and tensors.torch.utils.data.get_worker_info()
    numbers = {"rank": own_rank(), "worker": worker.id if worker else None}
    if all(number is None for number in numbers.values()):
        return
    at_hand = list(frames.variables(frame).items())
    for _, holder in list(at_hand):
        parts = holder if type(holder) is dict else values.attributes(holder)
        at_hand += parts.items() if len(parts) <= _LARGEST_SEARCHED else ()
    place = RECORDER.place(frames.raw_place(frame))
    for role, number in numbers.items():
        if number is not None:
            names = {n for n, v in at_hand if type(v) is int and v == number and type(n) is str}
            RECORDER.log.fact("numbered", Numbered(place, role, tuple(sorted(names))))
