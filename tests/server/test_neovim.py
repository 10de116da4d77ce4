"""A real Neovim, set up as the manual says."""

import json
from pathlib import Path

import pytest

from tests.engine.helpers import client, first_example
from tests.static.helpers import CAST, CAST_FIXED, write
from tests.support import run


def on_windows(source):
    return source.replace("return ", "return '😀噪', ").replace("\n", "\r\n").encode()


@pytest.mark.slow
def test_neovim_opens_a_file_applies_the_quick_fix_and_saves(tmp_path):
    neovim = client("neovim/bin/nvim", "nvim")
    set_up = first_example("editors.md", "lua")
    write(tmp_path, {"init.lua": set_up, "pyproject.toml": "", "a b.py": on_windows(CAST)})
    homes = {f"XDG_{kind}_HOME": tmp_path / kind for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    steps = Path(__file__).with_name("quick_fix.lua")

    result = run(neovim, "--headless", "-u", "init.lua", "-S", steps, cwd=tmp_path, env=homes)

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == ["DET301", "torch.from_numpy(pixels).float()"]
    assert (tmp_path / "a b.py").read_bytes() == on_windows(CAST_FIXED)
