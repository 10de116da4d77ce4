from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import DATA_LOADER
from detlint.analysis.program.loaders import has_workers
from detlint.analysis.program.order_flow import consequence_of_order
from detlint.analysis.syntax.nodes import argument, last_name
from detlint.rule import Finding, Rule

_REMEDIES = {
    "as_completed": "go through the futures in the order that they were submitted",
    "imap_unordered": "use `imap()`, which keeps the order of the inputs",
}


class CompletionOrder(Rule):
    """Results are gathered in the order that they finish.

    Why it matters: which worker finishes first depends on the machine's load, so the data reaches
    training in another order on each run although every draw agrees. Results that are stored under
    their own key, or sorted afterwards, are left alone.
    """

    code = "DET403"
    name = "completion-order"
    severity = "error"

    flagged = (
        """
        import torch
        from concurrent.futures import as_completed
        def gather(futures):
            return torch.stack([each.result() for each in as_completed(futures)])  # here
        """,
        """
        import numpy as np, torch
        def features(pool, paths):
            return np.concatenate(list(pool.imap_unordered(extract, paths)))  # here
        """,
        """
        from torch.utils.data import DataLoader
        loader = DataLoader(data, num_workers=4, in_order=False)  # here
        """,
        """
        import torch
        from concurrent import futures
        def gradient(jobs):
            total = torch.zeros(8)
            for job in futures.as_completed(jobs):  # here
                total += job.result()
        """,
    )
    clean = (
        """
        import torch
        def gather(futures):
            return torch.stack([each.result() for each in futures])
        """,
        """
        import torch
        from concurrent.futures import as_completed
        def gather(futures):
            rows = [None] * len(futures)
            for each in as_completed(futures):
                rows[futures[each]] = each.result()
            return torch.stack(rows)
        """,
        """
        import torch
        def gather(pool, tasks):
            rows = []
            for row in pool.imap_unordered(load, tasks):
                rows += [row]
            rows.sort()
            return torch.stack([row for _, row in rows])
        """,
        "from torch.utils.data import DataLoader\nDataLoader(data, in_order=False)",
    )

    def check(self, context: Context) -> Iterator[Finding]:
        gatherers = context.calls.to("asyncio.as_completed", "concurrent.futures.as_completed")
        for call in (*gatherers, *context.calls.of_method("imap_unordered")):
            if consequence := consequence_of_order(call, context):
                yield Finding(
                    call,
                    f"results arrive as they finish, so timing decides {consequence}",
                    help=_REMEDIES.get(last_name(call.func), _REMEDIES["as_completed"]),
                )
        for loader in context.calls.to(DATA_LOADER):
            unordered = context.flow.constant(argument(loader, "in_order")) is False
            if unordered and has_workers(loader, context):
                yield Finding(
                    loader,
                    "with `in_order=False`, timing decides the order of the batches",
                    help="remove `in_order=False`",
                )
