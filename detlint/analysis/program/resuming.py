"""Tells a checkpoint that training goes on from, from weights that are merely loaded.

state = torch.load("last.pt")
optimizer.load_state_dict(state["optimizer"])   # so the load resumes
"""

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_optimiser
from detlint.analysis.syntax.nodes import last_name, method_name, receiver

_NEARBY = 60  # steps of data flow


def resumes(load: cst.Call, context: Context) -> bool:
    """Whether what is loaded goes into an optimiser, or says where the training loop starts."""
    for use in context.flow.influenced(load, most=_NEARBY):
        if isinstance(use, cst.Call) and method_name(use) == "load_state_dict":
            if looks_like_optimiser(last_name(receiver(use))):
                return True
        elif context.names.callee(counted := context.tree.call_taking(use)) == "builtins.range":
            starts = counted and len(counted.args) > 1 and counted.args[0].value is use
            if counted and starts and context.loops.trains(context.tree.parent(counted)):
                return True
    return False
