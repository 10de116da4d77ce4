"""Prints each figure beside its target, and exits 1 if any is missed."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import Figure

_PARTS = ("accuracy", "static", "runtime", "scale", "device", "dumps", "checkpoints")
_ON_REQUEST = ("gpu",)


def _row(figure: Figure) -> str:
    target = ""
    if figure.at_most is not None:
        target = f"at most {figure.at_most:g}"
    elif figure.at_least is not None:
        target = f"at least {figure.at_least:g}"
    status = "" if not target else "met" if figure.met else "MISSED"
    value = f"{figure.value:,.2f} {figure.unit:2}"
    return f"{figure.name:58} {value:>11}  {target:13} {status:6}  {figure.detail}".rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    names = f"any of {', '.join(_PARTS)}, which are the default, or {', '.join(_ON_REQUEST)}"
    parser.add_argument("parts", nargs="*", help=names)
    parts = parser.parse_args().parts or _PARTS
    if unknown := set(parts) - {*_PARTS, *_ON_REQUEST}:
        parser.error(f"there is no part called {min(unknown)}")
    all_met = True
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            for figure in importlib.import_module(f"benchmarks.{part}").figures(Path(scratch)):
                print(_row(figure), flush=True)
                all_met &= figure.met
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
