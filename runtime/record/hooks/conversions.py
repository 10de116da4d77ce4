"""`Module.to` and its like give weights new memory. What is known of their draws goes with them."""

from typing import Any

from detlint.runtime.record import modules, patching, rewrites, tensors
from detlint.runtime.record.patching import Arguments, Keywords

_Old = list[tuple[str, int, Any]]  # a weight's name, its id, and a view that keeps its values


def install(torch: Any) -> None:
    patching.wrap(torch.nn.Module, "_apply", _before, _after)


def _before(args: Arguments, kwargs: Keywords) -> _Old | None:
    """Each submodule has a call of its own."""
    drawn = [(name, w) for name, w in modules.own_weights(args[0]) if modules.was_drawn(w)]
    with tensors.Unobserved():
        return [
            (name, id(weight), tensors.plain(weight).detach()) for name, weight in drawn
        ] or None


def _after(converted: _Old, args: Arguments, result: Any) -> None:
    for name, old_id, old in converted:
        new = modules.weight(args[0], name)
        modules.move_draws(old, new)
        rewrites.follow(old_id, old, new)
