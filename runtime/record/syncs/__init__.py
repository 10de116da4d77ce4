"""Counting waits for the device and transfers, for `--syncs`. No other run imports this."""

from typing import Any

from detlint.runtime.record.syncs import calls, kernels, synchronize, widening


def install(torch: Any) -> None:
    kernels.install(torch)
    synchronize.install(torch)
    widening.install(torch)
    calls.install(torch)
