"""Jobs on which a tracer's cost could outgrow the job's. Usage: JOB:SIZE...

For each it prints the CPU seconds of the part that matters, and the megabytes that it adds to the
peak. Each runs in a fork, so that torch is imported once.
"""

import io
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

Job = Callable[[], object]


def live_models(count: int) -> Job:
    """A population: each member is built, initialised by hand, trained once and saved."""
    population = []

    def job() -> None:
        for _ in range(count):
            model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
            torch.nn.init.normal_(next(model.parameters()))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            model(torch.randn(4)).sum().backward()
            optimizer.step()
            torch.save(model.state_dict(), io.BytesIO())
            population.append((model, optimizer))

    return job


def saved_array(megabytes: int) -> Job:
    array = np.ones(megabytes * 10**6, np.uint8)
    return lambda: np.save("array.npy", array)


def rows_through_numpy(rows: int) -> Job:
    data = torch.ones(rows, 256)
    return lambda: sum(data.numpy()[row][0] for row in range(rows))


def printed_mask(batch: int) -> Job:
    mask = torch.ones(1024, 1024, dtype=torch.bool).tril().expand(batch, 8, -1, -1)
    return lambda: [repr(mask) for _ in range(50)]


def sparse_embedding(rows: int) -> Job:
    """The first step, which has to see the whole table, is left out."""
    table = torch.nn.Embedding(rows, 16, sparse=True)
    optimizer = torch.optim.SGD(table.parameters(), lr=0.1)

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            table(torch.randint(rows, (64,))).sum().backward()
            optimizer.step()

    train(1)
    return lambda: train(500)


def _peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def _measure(name: str, size: int) -> None:
    job = globals()[name](size)
    before, start = _peak_megabytes(), time.process_time()
    job()
    print(time.process_time() - start, _peak_megabytes() - before, flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    live_models(1)()  # the first optimiser imports half of torch
    for name, size in (word.split(":") for word in sys.argv[1:]):
        fork = multiprocessing.get_context("fork").Process(target=_measure, args=(name, int(size)))
        fork.start()
        fork.join()
        if fork.exitcode:
            sys.exit(f"{name} failed")
