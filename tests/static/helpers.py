"""Checking a snippet, in this process or through the command."""

import json
import textwrap

import libcst as cst

from detlint.analysis.syntax.from_ast import Parsed
from tests.forks.commands import run
from tests.static.in_process import check_text, fix_text, profile_with

DRAW = "import torch\ndef noise():\n    return torch.randn(3)\n"
CAST = (
    "import numpy as np\nimport torch\n"
    "def send(raw, device: str):\n"
    "    pixels = np.frombuffer(raw, dtype=np.uint8)\n"
    "    return torch.from_numpy(pixels).float().to(device)\n"
)
CAST_FIXED = CAST.replace(".float().to(device)", ".to(device).float()")


def tidy(source):
    return textwrap.dedent(source).strip("\n") + "\n"


def parse_in_full(text):
    return Parsed(cst.parse_module(text), text)


def findings(source, *codes, **options):
    checked = check_text(tidy(source), "snippet.py", profile_with(codes, options))
    assert not checked.errors
    return checked.diagnostics


def fixed(source, *codes, unsafe=True, **options):
    result = fix_text(tidy(source), "snippet.py", profile_with(codes, options), unsafe=unsafe)
    assert not result.remaining.errors
    return result.text


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def check(folder, *args, **options):
    return run("detlint", "check", *args, cwd=folder, **options)


def reported(folder, *args):
    """(filename, row, code) for each finding of the command."""
    result = check(folder, "--output-format", "json", *args)
    assert result.stderr == ""
    return [(f["filename"], f["location"]["row"], f["code"]) for f in json.loads(result.stdout)]
