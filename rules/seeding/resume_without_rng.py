from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import (
    looks_like_loading,
    looks_like_restoring,
    looks_like_rng,
    looks_like_state,
)
from detlint.analysis.libraries.random_apis import GENERATORS, Library
from detlint.analysis.program import loaders
from detlint.analysis.program.device_draws import draws_on_device, restores_device
from detlint.analysis.program.execution_order import execution_order
from detlint.analysis.program.resuming import resumes
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.outside import Act, Link
from detlint.analysis.syntax.nodes import last_name
from detlint.rule import Finding, Rule

_GETTERS = {
    Library.TORCH: "`torch.get_rng_state()`",
    Library.NUMPY: "`np.random.get_state()`",
    Library.STDLIB: "`random.getstate()`",
}


class ResumeWithoutRng(Rule):
    """Training resumes from a checkpoint that holds no generator state.

    Why it matters: after a restart the generators begin again from the seed, so the resumed run
    repeats the first steps' noise, dropout and order, and parts from a run that was never stopped.
    `torch.set_rng_state` restores the host's generator only; each device has its own.

    The rule needs a program that seeds, draws while it trains, and restores an optimiser or a step.
    A run that reseeds from the step or the epoch needs no saved state and is left alone.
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
        """
        import numpy as np, torch
        np.random.seed(0)
        state = torch.load("last.pt")  # here
        torch.set_rng_state(state["rng"])
        for step in range(state["step"], 100):
            model(data[np.random.randint(9)]).backward()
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
        """
        import torch
        state = torch.load("last.pt")
        torch.manual_seed(seed + state["step"])
        for step in range(state["step"], 100):
            model(torch.randn(8)).backward()
        """,
        """
        import torch
        torch.manual_seed(0)
        state = torch.load("last.pt")
        torch.default_generator.set_state(state["rng"])
        for step in range(state["step"], 100):
            model(torch.randn(8)).backward()
        """,
        """
        import torch
        def load(optimizer):
            optimizer.load_state_dict(torch.load("last.pt"))
        torch.manual_seed(0)
        for step in range(100):
            model(torch.randn(8)).backward()
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        resuming = (call for call in context.calls.to("torch.load") if resumes(call, context))
        loads = list(filter(execution_order(context).may_run, resuming))
        events = execution_order(context).events
        elsewhere = [each for each in events if each.does(Act.RESUME)]
        loads += [each.call for each in elsewhere]
        seeds = context.seedings.all() or execution_order(context).seeds
        if not loads or not seeds or _calls_restoring_helper(context):
            return
        if any(_is_reseeded_from(load, context) for load in loads):
            return
        seeded = (each for each in _training_draws(context) if _starts_from_seed(each, context))
        if lost := next((each for each in seeded if not _is_restored(each, context)), None):
            which = (
                f"the global generator of {lost.library.value}" if lost.is_global else "a generator"
            )
            state = _GETTERS[lost.library] if lost.is_global else "its state"
            if lost.is_global and draws_on_device(lost, context):
                which, state = "the device's generator", "`torch.cuda.get_rng_state_all()`"
            yield Finding(
                loads[0],
                f"{which} is not restored, so a resumed run repeats its early draws",
                help=f"save {state} with the checkpoint, and restore it here",
                related=(*_chain(loads[0], context), *lost.chain),
            )


def _chain(load: cst.Call, context: Context) -> tuple[Link, ...]:
    return tuple(
        link for each in context.elsewhere.effects(load, Act.RESUME) for link in each.chain
    )


def _is_reseeded_from(load: cst.Call, context: Context) -> bool:
    """A seed made from the checkpoint's step starts a new stream, on purpose."""
    computed = (
        context.flow.ingredients(seeding.seed)
        for seeding in context.seedings.all()
        if seeding.seed and context.tree.within(seeding.seed, cst.BinaryOperation)
    )
    return any(load in parts or not parts.complete for parts in computed)


def _calls_restoring_helper(context: Context) -> bool:
    unseen = (call for call in context.tree.all(cst.Call) if not context.calls.target(call))
    known = ("numpy.", "random.", "torch.")
    outside = (call for call in unseen if not context.names.callee(call).startswith(known))
    return any(
        (looks_like_loading(name) and looks_like_state(name) and "dict" not in name)
        or (looks_like_rng(name) and looks_like_restoring(name))
        for name in (last_name(call.func) for call in outside)
    )


def _starts_from_seed(draw: Draw, context: Context) -> bool:
    """A generator that the main process never seeds repeats nothing after a restart."""
    if not draw.is_global or draws_on_device(draw, context):
        return True
    hooks = [loaders.worker_initialiser(each, context) for each in context.loaders.all()]
    return context.seedings.in_other_files(draw.library) or any(
        not any(hook and context.tree.contains(hook, seeding.call) for hook in hooks)
        for seeding in context.seedings.of(draw.library)
    )


def _is_restored(draw: Draw, context: Context) -> bool:
    if not draw.is_global and context.elsewhere.anywhere(Act.RESUME):
        return True  # that file may be handed the generator
    if any(each.library == draw.library.name for each in context.elsewhere.anywhere(Act.RESTORE)):
        return True
    if draw.is_global:
        if draws_on_device(draw, context):
            return restores_device(context)
        return context.seedings.restores(draw.library)
    assigned = (binding.name for binding in context.names.bindings.all)
    return (
        bool(context.calls.of_method("set_state", "setstate"))
        or any(name.endswith(".bit_generator.state") for name in assigned)
        or not all(
            context.seedings.at(each) or context.names.callee(each) in GENERATORS
            for each in context.flow.sources(draw.generator or draw.call)
        )
    )


def _training_draws(context: Context) -> list[Draw]:
    """What the steps draw, unless they reseed as they go."""
    loops: list[cst.For | cst.While] = [*context.tree.all(cst.For), *context.tree.all(cst.While)]
    training = [loop for loop in loops if context.loops.trains(loop.body)]
    calls = [call for loop in training for call in context.calls.reachable(loop.body)]
    events = execution_order(context).events
    calls += [each.call for each in events if each.does(Act.TRAIN)]
    if not calls or any(
        context.seedings.at(call) or context.elsewhere.effects(call, Act.SEED) for call in calls
    ):
        return []
    implicit = [each for each in context.draws.all() if each.form in (Form.HIDDEN, Form.SHUFFLE)]
    implicit += context.draws.beneath((each.call for each in events if not each.effect), later=True)
    return [
        draw
        for draw in (*context.draws.among(calls), *context.draws.beneath(calls), *implicit)
        if draw.form is not Form.WEIGHTS and last_name(draw.call.func) != "random_split"
    ]
