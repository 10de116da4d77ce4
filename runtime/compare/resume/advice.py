"""What to do about lost state where a trainer does the saving: a sentence, and lines to paste."""

import re
from dataclasses import replace
from typing import NamedTuple

from detlint.runtime.compare.report import StateRow
from detlint.runtime.compare.resume.data import MID_EPOCH, POSITION
from detlint.runtime.compare.resume.restarts import Restart
from detlint.runtime.store.layout import is_global
from detlint.runtime.store.sources import source_text

_EXPRESSION = re.compile(r"[A-Za-z_]\w*(\.\w+|\[(\d+|'\w+')\])*")
_CALLED_ON = re.compile(r"([A-Za-z_][\w.]*)\.(fit|train|load_state)\(")


class _Access(NamedTuple):
    """Code that reads a piece of state, and that sets it from `{value}`."""

    get: str
    put: str
    imports: str = ""


# Only what `torch.load` reads with `weights_only`: no NumPy array.
_GENERATORS = {
    "torch global": _Access("torch.get_rng_state()", "torch.set_rng_state({value}.cpu())"),
    "torch cuda global": _Access(
        "torch.cuda.get_rng_state()", "torch.cuda.set_rng_state({value}.cpu())"
    ),
    "numpy global": _Access(
        "[numpy.asarray(part).tolist() for part in numpy.random.get_state()]",
        "numpy.random.set_state(tuple({value}))",
        "numpy",
    ),
    "random global": _Access("random.getstate()", "random.setstate({value})", "random"),
    "torch.Generator": _Access("{name}.get_state()", "{name}.set_state({value}.cpu())"),
    "numpy generator": _Access(
        "{name}.bit_generator.state", "{name}.bit_generator.state = {value}"
    ),
    "random.Random": _Access("{name}.getstate()", "{name}.setstate({value})"),
}
_STATE_DICT = _Access("{name}.state_dict()", "{name}.load_state_dict({value})")

# Functions of their own, so that no hook's parameter hides a variable of the user's.
_FUNCTIONS = """\
def extra_state():
    return [{gets}]
def set_extra_state(extra):
    {puts}
"""
_LIGHTNING = """\
from {library}.callbacks import Callback as LightningCallback
class ExtraState(LightningCallback):
    state = None
    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["extra"] = [extra_state()] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(checkpoint["extra"], extra_state())
    def on_load_checkpoint(self, trainer, module, checkpoint):
        if "extra" in checkpoint and trainer.state.fn == "fit":
            self.state = checkpoint["extra"][trainer.global_rank]
            set_extra_state(self.state)
    def on_sanity_check_end(self, trainer, module):  # that check may have drawn
        if self.state:
            set_extra_state(self.state)
{trainer}.callbacks.append(ExtraState())"""
_TRANSFORMERS = """\
from transformers import TrainerCallback as TransformersCallback
class ExtraState(TransformersCallback):
    def path(self, args, state):
        folder = f"{{args.output_dir}}/checkpoint-{{state.global_step}}"
        return f"{{folder}}/extra{{args.process_index}}.pt"
    def on_save(self, args, state, control, **kwargs):
        torch.save(extra_state(), self.path(args, state))
    def on_train_begin(self, args, state, control, **kwargs):
        if state.global_step:
            set_extra_state(torch.load(self.path(args, state)))
{trainer}.add_callback(ExtraState())"""
_ACCELERATE = """\
def save_extra(models, weights, folder):
    torch.save(extra_state(), f"{{folder}}/extra{{{trainer}.process_index}}.pt")
def load_extra(models, folder):
    set_extra_state(torch.load(f"{{folder}}/extra{{{trainer}.process_index}}.pt"))
{trainer}.register_save_state_pre_hook(save_extra)
{trainer}.register_load_state_pre_hook(load_extra)"""
_TEMPLATES = {
    "lightning.pytorch": _LIGHTNING,
    "pytorch_lightning": _LIGHTNING,
    "transformers": _TRANSFORMERS,
    "accelerate": _ACCELERATE,
}

_MID_EPOCH = (
    "Lightning begins the loader again in mid-epoch: save at the end of an epoch, or use "
    "torchdata's StatefulDataLoader"
)
_LATE_STEP = (
    "Lightning steps it after the save: step it yourself in the module's on_train_epoch_end, and "
    "override lr_scheduler_step to do nothing"
)
_WEIGHTS_ONLY = "resume with fit(ckpt_path=...), from a checkpoint without save_weights_only"
_ONLY_MODEL = "resume with train(resume_from_checkpoint=...), and leave save_only_model off"
_SENTENCES = {
    (_LIGHTNING, "data"): _MID_EPOCH,
    (_LIGHTNING, "optimizer"): _WEIGHTS_ONLY,
    (_LIGHTNING, "scheduler"): _WEIGHTS_ONLY,
    (_TRANSFORMERS, "data"): "leave ignore_data_skip off, and the batch size as it was",
    (_TRANSFORMERS, "optimizer"): _ONLY_MODEL,
    (_TRANSFORMERS, "scheduler"): _ONLY_MODEL,
    (_TRANSFORMERS, "generator"): _ONLY_MODEL,
    (_ACCELERATE, "data"): "in the first epoch, use accelerator.skip_first_batches(loader, done)",
}


def with_trainers_help(rows: list[StateRow], restart: Restart) -> list[StateRow]:
    """One block of code mends all that it can. Each rank's first such row carries it."""
    template = _TEMPLATES.get(restart.trainer)
    if template is None:
        return rows
    rows = [_with_sentence(row, template) for row in rows]
    call = restart.loaded_at if restart.read and restart.read.trainer else restart.saved_at
    trainer = _CALLED_ON.search(call.text) if call else None
    mended = {row: access for row in rows if (access := _access(row, template))}
    if not call or not trainer or not mended:
        return rows
    accesses = list(dict.fromkeys(mended.values()))
    source = source_text(restart.resumed.process, call.file) or ""
    lines = (*_imports(accesses, source), *_code(template, restart.trainer, trainer[1], accesses))
    action = f"the trainer does not save it: paste the lines below before {call}, for every run"
    first = next(iter(mended))
    changes = {
        row: replace(row, help=f"the lines for {first.name} mend this too") for row in mended
    }
    changes |= {r: replace(r, help=action, paste=lines) for r in mended if r.name == first.name}
    return [replace(changes[row], origin=call) if row in changes else row for row in rows]


def _with_sentence(row: StateRow, template: str) -> StateRow:
    if template is _LIGHTNING and (row.kind, row.status) == ("scheduler", "shifted"):
        return replace(row, help=_LATE_STEP)
    sentence = _SENTENCES.get((template, row.kind))
    fits = row.kind != "generator" or (is_global(row.name) and not row.in_checkpoint)
    fits &= row.kind != "data" or (row.name.startswith(POSITION) and MID_EPOCH in row.detail)
    fits &= row.kind not in ("optimizer", "scheduler") or not row.in_checkpoint
    return replace(row, help=sentence) if sentence and fits and row.status == "lost" else row


def _access(row: StateRow, template: str) -> _Access | None:
    if row.status != "lost":
        return None
    if row.kind == "generator" and is_global(row.name):  # the other two save these themselves
        return _GENERATORS.get(row.name) if template is _LIGHTNING else None
    if not _EXPRESSION.fullmatch(row.variable):
        return None
    found = None
    if row.kind == "generator":
        found = _GENERATORS.get(row.name.partition(" `")[0])
    elif row.kind == "attribute" and (key := row.name.partition(".")[2]) not in ("", "training"):
        found = _Access(f"{{name}}.{key}", f"{{name}}.{key} = {{value}}")
    elif row.kind in ("optimizer", "scheduler", "scaler") and template is _ACCELERATE:
        found = _STATE_DICT
    return found and _Access(*(part.replace("{name}", row.variable) for part in found))


def _imports(accesses: list[_Access], source: str) -> list[str]:
    """Only those that the file lacks: in a function, a second one would hide the first."""
    names = sorted({"torch", *(access.imports for access in accesses if access.imports)})
    has = (re.search(rf"^\s*import {name}(\.[\w.]+)?\s*(#|$)", source, re.M) for name in names)
    return [f"import {name}" for name, found in zip(names, has, strict=True) if not found]


def _code(template: str, library: str, trainer: str, accesses: list[_Access]) -> tuple[str, ...]:
    puts = (access.put.replace("{value}", f"extra[{n}]") for n, access in enumerate(accesses))
    code = (_FUNCTIONS + template).format(
        library=library,
        trainer=trainer,
        gets=", ".join(access.get for access in accesses),
        puts="\n    ".join(puts),
    )
    return tuple(code.split("\n"))
