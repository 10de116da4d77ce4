from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_scheduler
from detlint.analysis.libraries.schedulers import RESETS_RATE
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    has_unpacking,
    last_name,
    literal,
    receiver,
)
from detlint.rule import Finding, Rule


class SchedulerAfterRestore(Rule):
    """A learning-rate scheduler is built after its optimiser's state was loaded.

    Why it matters: the constructor writes the schedule's first rate into the optimiser, over the
    restored one, and loading the scheduler's own state does not put that back. The resumed run
    trains at the wrong rate until the scheduler next steps, and parts from one never stopped.

    Schedulers that start from the optimiser's present rate, such as `StepLR`, are left alone, as
    are one that is given `last_epoch` and one whose state is never loaded.
    """

    code = "DET512"
    name = "scheduler-after-restore"
    severity = "error"

    flagged = (
        """
        from torch.optim.lr_scheduler import LambdaLR
        optimizer.load_state_dict(state["optimizer"])
        scheduler = LambdaLR(optimizer, lambda epoch: 0.9**epoch)  # here
        scheduler.load_state_dict(state["scheduler"])
        """,
        """
        import torch, transformers
        class Trainer:
            def __init__(self, state):
                self.opt = torch.optim.AdamW(weights)
                if state:
                    self.restore(state)
                self.schedule = self.make_schedule()
                if state:
                    self.schedule.load_state_dict(state["schedule"])
            def restore(self, state):
                self.opt.load_state_dict(state["opt"])
            def make_schedule(self):
                return transformers.get_linear_schedule_with_warmup(self.opt, 10, 99)  # here
        """,
    )
    clean = (
        """
        from torch.optim.lr_scheduler import LambdaLR
        scheduler = LambdaLR(optimizer, lambda epoch: 0.9**epoch)
        optimizer.load_state_dict(state["optimizer"])
        scheduler.load_state_dict(state["scheduler"])
        """,
        """
        from torch.optim.lr_scheduler import LambdaLR, StepLR
        optimizer.load_state_dict(state["optimizer"])
        scheduler = StepLR(optimizer, 10)
        scheduler = LambdaLR(optimizer, decay, last_epoch=state["epoch"])
        scheduler = LambdaLR(other_optimizer, decay)
        scheduler.load_state_dict(state["scheduler"])
        """,
        """
        from torch.optim.lr_scheduler import LambdaLR
        optimizer.load_state_dict(state["optimizer"])
        scheduler = LambdaLR(optimizer, decay)
        for _ in range(state["step"]):
            scheduler.step()
        """,
        """
        from torch.optim.lr_scheduler import LambdaLR
        optimizer.load_state_dict(state["optimizer"])
        scheduler = LambdaLR(optimizer, decay)
        scheduler.load_state_dict(state["scheduler"])
        for group, rate in zip(optimizer.param_groups, scheduler.get_last_lr()):
            group["lr"] = rate
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for scheduler in context.calls.to(*RESETS_RATE):
            optimizer = argument(scheduler, "optimizer", 0)
            start = argument(scheduler, "last_epoch", RESETS_RATE[context.names.callee(scheduler)])
            if not optimizer or has_unpacking(scheduler) or (start and literal(start) != -1):
                continue
            loads = context.calls.of_method("load_state_dict")
            own = [each for each in loads if _same_object(receiver(each), optimizer, context)]
            comes_first = {first for each in own for first in _orders(each, scheduler, context)}
            if comes_first != {True} or _sets_rate_later(scheduler, context):
                continue
            holders = context.flow.carriers(scheduler)
            restored = map(receiver, loads)
            if any(each in holders or looks_like_scheduler(last_name(each)) for each in restored):
                yield Finding(
                    scheduler,
                    "this overwrites the restored learning rate, so a resumed run uses another",
                    help="build the scheduler before the optimiser's `load_state_dict`",
                )


def _same_object(first: cst.BaseExpression, second: cst.BaseExpression, context: Context) -> bool:
    origins = [
        {dotted(each) or each for each in context.flow.sources(value) if literal(each) is not None}
        for value in (first, second)
    ]
    return bool(origins[0] & origins[1])


def _orders(load: cst.Call, scheduler: cst.Call, context: Context) -> Iterator[bool]:
    """Whether the load comes first, in each function that leads to both."""
    tree = context.tree

    def callers(call: cst.CSTNode) -> list[cst.Call]:
        function = tree.function_of(call)
        return context.calls.callers(function) if function else []

    for first in walk(load, callers):
        for second in walk(scheduler, callers):
            together = tree.function_of(first) is tree.function_of(second)
            if together and first is not second and not tree.exclusive(first, second):
                yield tree.extent(first)[1] <= tree.extent(second)[1]


def _sets_rate_later(scheduler: cst.Call, context: Context) -> bool:
    tree = context.tree
    stores = (each.target for each in tree.all(cst.AssignTarget))
    if any(type(each) is cst.Subscript and last_name(each) == "lr" for each in stores):
        return True
    # A step that is given the epoch computes the rate afresh.
    calls = map(tree.call_on, context.flow.carriers(scheduler))
    return any(call and last_name(call.func) == "step" and call.args for call in calls)
