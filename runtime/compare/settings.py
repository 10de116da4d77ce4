"""What a comparison is asked."""

from dataclasses import dataclass
from typing import Literal

Scope = Literal["all", "draws", "results"]


@dataclass(frozen=True)
class Settings:
    scope: Scope = "all"
    step_offset: int = 0  # the second run's first step is this step of the first run
    numbers: tuple[int, int] = (1, 2)  # what messages call the two runs
