"""Eight real packages, a million lines. They are downloaded once, and never installed or run."""

import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.measuring import cost_of

_PINS = (
    "controlnet-aux==0.0.10",
    "denoising-diffusion-pytorch==2.3.4",
    "diffusers==0.43.0",
    "stable-baselines3==2.9.2",
    "timm==1.0.32",
    "torchtune==0.6.1",
    "trl==1.20.0",
    "ultralytics==8.4.190",
)
_HOME = Path(__file__).parents[1] / "build" / "corpus"


def unpacked_corpus() -> Path:
    _HOME.mkdir(parents=True, exist_ok=True)
    for pin in _PINS:
        if not (_HOME / pin).exists():
            with tempfile.TemporaryDirectory(dir=_HOME.parent) as name:
                folder = Path(name)
                pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
                cost_of([*pip, pin], cwd=folder)
                with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
                    wheel.extractall(folder / "unpacked")
                (folder / "unpacked").rename(_HOME / pin)
    return _HOME
