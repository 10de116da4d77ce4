from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.program.arbitrary_order import iterated_sets, results_of_other_files
from detlint.analysis.program.order_flow import consequence_of_order
from detlint.analysis.semantic.outside import Arbitrary
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Fix, Rule


class SetOrder(Rule):
    """The order of a set reaches the data or the draws.

    Why it matters: Python salts the hash of every string in each process, and hashes modules and
    tensors by their address. The same set then iterates in another order on each run, whatever the
    seeds are. Sets of integers are stable and are left alone.

    For strings the fix wraps the set in `sorted()`. It is unsafe, because it picks one of the
    orders. For tensors and modules, `dict.fromkeys(items)` drops duplicates and keeps the order.
    """

    code = "DET401"
    name = "set-order"
    severity = "error"

    flagged = (
        """
        def label_ids(names: list[str]):
            return {name: i for i, name in enumerate(set(names))}  # here
        """,
        """
        import torch
        def reset(nets):
            unique = list({p for net in nets for p in net.parameters()})  # here
            for p in unique:
                torch.nn.init.normal_(p)
        """,
        """
        import os
        def split(folder, rng, held_out):
            rest = list(set(os.listdir(folder)) - held_out)  # here
            train = rest[:100]
            return train
        """,
        """
        def vocabulary(lines):
            seen, ids = set(), {}
            for line in lines:
                seen.update(line.split())
            for word in seen:  # here
                ids[word] = len(ids)
            return ids
        """,
        """
        def ids(path):
            letters = set(open(path).read())
            return dict(zip(letters, range(999)))  # here
        """,
        """
        def ids(lines):
            chars = set()
            for line in lines:
                chars.update(line)
            return {char: i for i, char in enumerate(chars)}  # here
        """,
        """
        def split(rows, rng):
            users = list({row.user.lower() for row in rows})  # here
            rng.shuffle(users)
        """,
        """
        import torch
        torch.stack([losses[task] for task in {"depth", "edges"}]).sum().backward()  # here
        """,
        """
        import torch
        def shared(first, second):
            return torch.stack([first[name] for name in first.keys() & second.keys()])  # here
        """,
        """
        import pandas as pd, torch
        table = pd.read_csv("rows.csv")
        features = list(set(table.columns) - {"label"})  # here
        x = torch.tensor(table[features].values)
        """,
    )
    clean = (
        """
        def label_ids(names: list[str]):
            return {name: i for i, name in enumerate(sorted(set(names)))}
        """,
        "def f(labels: list[int]):\n    return {n: i for i, n in enumerate(set(labels))}",
        "import torch\ndef f(names):\n    return torch.tensor([len(n) for n in set(names)]).sum()",
        "def f(things):\n    return {n: i for i, n in enumerate(set(things))}",
        "def f(names: list[str]):\n    for name in set(names):\n        print(name)",
        """
        def f(names: list[str]):
            unique = list(set(names))
            unique.sort()
            return {name: i for i, name in enumerate(unique)}
        """,
        """
        import pandas as pd
        table = pd.read_csv("rows.csv")
        print(table[list(set(table.columns) - {"label"})].isna().sum())
        """,
    )
    fixed = (
        (
            """
            def label_ids(names: list[str]):
                return {name: i for i, name in enumerate(set(names))}
            """,
            """
            def label_ids(names: list[str]):
                return {name: i for i, name in enumerate(sorted(set(names)))}
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for call, made in results_of_other_files(Arbitrary.FROM_SET, context).items():
            if consequence := consequence_of_order(call, context):
                message = f"this has a set's order, which varies by run and decides {consequence}"
                yield Finding(call, message, "sort the set where it is iterated", related=(made,))
        for value, items in iterated_sets(context):
            if consequence := consequence_of_order(value, context):
                sortable = items is ValueKind.STRING and not context.names.bindings.owner(
                    "sorted", value
                )
                item = context.values.of(value).item()
                # None, or a number among the strings, would stop a plain `sorted`.
                is_text = item.kind is ValueKind.STRING and item.is_proved
                edits = context.editor.wrap(value, "sorted(", ")" if is_text else ", key=str)")
                yield Finding(
                    value,
                    f"this set's order changes from run to run, and it decides {consequence}",
                    help="wrap it in `sorted()`" if sortable else "use `dict.fromkeys(items)`",
                    fix=Fix("Sort the set", edits) if sortable else None,
                )
