"""Fixes many small training programs, and runs each before and after.

For a longer search, set `DETLINT_PROGRAMS` to a number of programs.
"""

import os
import warnings
from collections import Counter

import torch

from tests.static.helpers import findings, fixed
from tests.static.programs import compose

PROGRAMS = int(os.environ.get("DETLINT_PROGRAMS", 80))
CODES = ("DET201", "DET301", "DET302")


def bits(value):
    match value:
        case torch.Tensor():
            raw = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            return value.dtype, value.shape, raw.view(torch.uint8).tolist()
        case list() | tuple():
            return [bits(each) for each in value]
        case dict():
            return bits(list(value.items()))
        case float():
            return value.hex()
    return bits(vars(value)) if hasattr(value, "__dict__") else (type(value), value)


def outcome(text):
    """What the program returns, or the exception that stops it."""
    namespace = {"__name__": "program"}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(text, namespace)
            return bits(namespace["main"]())
    except Exception as error:
        return error


def test_safe_fixes_keep_every_bit_and_unsafe_ones_keep_it_running():
    counts = Counter()
    for seed in range(PROGRAMS):
        program = compose(seed)
        before = outcome(program)
        if isinstance(before, Exception):
            continue  # these pieces do not fit together
        counts["run"] += 1
        counts.update(
            (each.code, each.fix.applicability) for each in findings(program, *CODES) if each.fix
        )

        safe, unsafe = (fixed(program, *CODES, unsafe=each) for each in (False, True))

        assert safe == program or outcome(safe) == before, f"seed {seed}:\n{safe}"
        assert unsafe == safe or not isinstance(outcome(unsafe), Exception), (
            f"seed {seed}:\n{unsafe}"
        )

    assert counts["run"] > PROGRAMS / 2
    for code in ("DET201", "DET301"):
        assert min(counts[code, "safe"], counts[code, "unsafe"]) > counts["run"] / 12, counts
