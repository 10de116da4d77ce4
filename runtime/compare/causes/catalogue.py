"""Phrases that divergences and hazards share."""

from dataclasses import dataclass

from detlint.runtime.compare.provenance import Origin, later_seeding
from detlint.runtime.store.layout import Form, Place, is_global
from detlint.runtime.store.trace import Event

_GENERATORS = {
    "torch global": ("torch's global generator", "torch.manual_seed(seed)"),
    "numpy global": ("NumPy's global generator", "np.random.seed(seed)"),
    "random global": ("the `random` module's generator", "random.seed(seed)"),
}


def generator_name(label: str) -> str:
    if label in _GENERATORS:
        return _GENERATORS[label][0]
    return f"torch's global {label.split()[1]} generator" if is_global(label) else "this generator"


def describe(form: Form) -> str:
    shape = f" {list(form.shape)}" if form.shape else ""
    operator = form.operator.partition(".")[0] if form.device else form.operator  # no overload
    return f"`{operator}`{shape} {form.dtype}".strip()


@dataclass(frozen=True)
class Unseeded:
    cause: str
    message: str
    help: str
    origin: Place | None
    rule: str


def unseeded(draw: Event, origin: Origin) -> Unseeded:
    label = origin.event.form.name if origin.event else ""
    label = label if is_global(label) else draw.form.name
    name = generator_name(label)
    call = _GENERATORS.get(label, _GENERATORS["torch global"])[1]
    if origin.how == "never":
        if seeding := later_seeding(draw):
            message = f"{name} is seeded only after this draw."
            action = "move the seeding ahead of the first draw, and of building the model"
            return Unseeded("seeded-late", message, action, seeding.place, "DET504")
        action = f"call {call} first, or give this draw a seeded generator"
        return Unseeded("unseeded", f"{name} is never seeded.", action, None, "DET503")
    if origin.event and origin.event.form.operator == "fork":
        message = "`random` reseeds itself from the operating system in every forked process."
        return Unseeded("unseeded", message, f"call {call} in the child", None, "DET503")
    message = f"{name} took its seed from the operating system."
    if is_global(label):
        return Unseeded("unseeded", message, "seed it with a fixed number", origin.place, "DET502")
    reach = {"numpy": "np.random.seed()", "rando": "random.seed()"}.get(label[:5], "a global seed")
    action = f"pass it a seed; {reach} does not reach it"
    return Unseeded("unseeded", message, action, origin.place, "DET501")
