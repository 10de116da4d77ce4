from collections.abc import Iterator

import libcst as cst

from detlint.analysis.catalogue import GLOBAL_RESTORERS
from detlint.analysis.context import Context
from detlint.analysis.draws import Form
from detlint.analysis.syntax import first_argument, last_name, names, receiver, words
from detlint.rule import Finding, Rule

_OPTIMISER_WORDS = names("opt optim optimiser optimizer")
_STATE_METHODS = names("load_state set_rng_state set_rng_state_all set_state setstate")


class ResumeWithoutRng(Rule):
    """Training resumes from a checkpoint that holds no generator state.

    Why it matters: after a restart the generators begin again from the seed, so the resumed run
    repeats the first steps' noise, dropout and order, and parts from a run that was never stopped.

    The rule needs a file that seeds, draws while it trains, and restores an optimiser. A run that
    reseeds from the step or the epoch needs no saved state and is left alone.
    """

    code = "DET511"
    name = "resume-without-rng"
    severity = "error"

    flagged = (
        """
        import torch
        torch.manual_seed(0)
        state = torch.load("last.pt")  # here
        optimizer.load_state_dict(state["optimizer"])
        for step in range(state["step"], 100):
            model(torch.randn(8)).backward()
        """,
    )
    clean = (
        """
        import torch
        torch.manual_seed(0)
        state = torch.load("last.pt")
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["rng"])
        for step in range(state["step"], 100):
            model(torch.randn(8)).backward()
        """,
        """
        import torch
        state = torch.load("last.pt")
        optimizer.load_state_dict(state["optimizer"])
        for step in range(state["step"], 100):
            torch.manual_seed(step)
            model(torch.randn(8)).backward()
        """,
        """
        import torch
        torch.manual_seed(0)
        model.load_state_dict(torch.load("pretrained.pt"))
        for step in range(100):
            model(torch.randn(8)).backward()
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for restore in context.calls.of_method("load_state_dict"):
            is_optimiser = words(last_name(receiver(restore))) & _OPTIMISER_WORDS
            state = first_argument(restore)
            if (
                not (is_optimiser and state)
                or _may_restore(context)
                or not _training_draws(context)
            ):
                continue
            for load in context.flow.ingredients(state):
                if context.names.callee(load) == "torch.load":
                    yield Finding(
                        load,
                        "no generator state is restored, so a resumed run repeats early draws",
                        help="save `torch.get_rng_state()` with the checkpoint and restore it here",
                    )


def _may_restore(context: Context) -> bool:
    if context.calls.to(*GLOBAL_RESTORERS) or context.calls.of_method(*_STATE_METHODS):
        return True
    labels = (words(last_name(call.func)) for call in context.tree.all(cst.Call))
    assigned = (binding.name for binding in context.names.bindings.all)
    return any("rng" in each and each & {"load", "restore", "set"} for each in labels) or any(
        name.endswith(".bit_generator.state") for name in assigned
    )


def _training_draws(context: Context) -> bool:
    """Whether the steps draw from a stream that was seeded once, before the loop."""
    loops: list[cst.For | cst.While] = [*context.tree.all(cst.For), *context.tree.all(cst.While)]
    training = [loop for loop in loops if context.loops.trains(loop.body)]
    calls = [call for loop in training for call in context.calls.reachable(loop.body)]
    if not training or not context.seedings.all() or any(map(context.seedings.at, calls)):
        return False
    implicit = [each for each in context.draws.all() if each.form in (Form.HIDDEN, Form.SHUFFLE)]
    draws = (*context.draws.among(calls), *implicit)
    return any(
        d.form is not Form.WEIGHTS and last_name(d.call.func) != "random_split" for d in draws
    )
