from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program.arbitrary_order import listings, results_of_other_files
from detlint.analysis.program.order_flow import consequence_of_order
from detlint.analysis.semantic.outside import Arbitrary
from detlint.analysis.syntax.nodes import last_name, receiver
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Fix, Rule


class ListingOrder(Rule):
    """The order of a directory listing reaches the data or the draws.

    Why it matters: `os.listdir`, `glob` and `iterdir` return files in the order that the file
    system keeps them. Two runs on one disk agree, and a copy of the same data on another machine
    gives other batches or another split, even after a seeded shuffle.

    The fix wraps the listing in `sorted()`. It is unsafe, because today's order changes. A
    listing that may be used as an iterator stays one.
    """

    code = "DET402"
    name = "listing-order"
    severity = "error"

    flagged = (
        """
        import os
        class Images:
            def __init__(self, folder):
                self.files = os.listdir(folder)  # here
            def __getitem__(self, i):
                return load(self.files[i])
        """,
        """
        import random
        def split(folder):
            paths = [p for p in folder.rglob("*") if p.suffix == ".png"]  # here
            random.Random(0).shuffle(paths)
        """,
        """
        import glob, torch
        def load_all():
            rows = []
            for path in glob.glob("*.pt"):  # here
                rows.append(torch.load(path))
            return torch.stack(rows)
        """,
        """
        import torch
        def newest(folder):
            saved = list(folder.glob("*.pt"))  # here
            return torch.load(saved[-1])
        """,
        """
        import os, torch
        rows = []
        for root, folders, files in os.walk("."):  # here
            folders.sort()
            for name in files:
                rows.append(torch.load(name))
        torch.stack(rows)
        """,
        """
        import glob, json
        corpus = ""
        for page in glob.glob("pages/*.txt"):  # here
            corpus += open(page).read()
        json.dump({"text": corpus}, out)
        """,
        """
        import importlib, os
        for name in os.listdir("models"):  # here
            importlib.import_module("models." + name[:-3])
        """,
        """
        import os, random
        def read(folder):
            texts = {}
            for name in os.listdir(folder):  # here
                texts[name] = parse(name)
            return texts
        rows = list(read("corpus").values())
        random.shuffle(rows)
        """,
    )
    clean = (
        """
        import os
        class Images:
            def __init__(self, folder):
                self.files = sorted(os.listdir(folder))
            def __getitem__(self, i):
                return load(self.files[i])
        """,
        "import os\nfor name in os.listdir('.'):\n    os.remove(name)",
        """
        import os, torch
        paths = []
        for name in os.listdir("."):
            paths.append(name)
        paths.sort()
        torch.stack([torch.load(path) for path in paths])
        """,
        """
        import os, torch
        rows = []
        for root, folders, files in os.walk("."):
            folders[:] = sorted(folders)
            for name in sorted(files):
                rows.append(torch.load(name))
        torch.stack(rows)
        """,
        "import glob, torch\ntorch.tensor(len(glob.glob('*')))",
        "import glob, torch\ntorch.stack(torch.load(glob.glob('*.pt')[0]))",
        """
        import glob
        class Images:
            def __init__(self):
                self.files = glob.glob("*.png")
                self.files = sorted(self.files)
            def __getitem__(self, i):
                return self.files[i]
        """,
        """
        import os, random
        texts = {}
        for name in os.listdir("corpus"):
            texts[name] = parse(name)
        rows = [texts[name] for name in sorted(texts.keys())]
        random.shuffle(rows)
        """,
        """
        import glob
        def load(names):
            shards, shard_of = [], {}
            for i, path in enumerate(glob.glob("*.safetensors")):
                shards.append(open_shard(path))
                for key in shards[i].keys():
                    shard_of[key] = i
            return [shards[shard_of[name]].get(name) for name in names if name in shard_of]
        """,
    )
    fixed = (
        (
            "import glob\nfiles = glob.glob('*.png')\ntrain = files[:100]",
            "import glob\nfiles = sorted(glob.glob('*.png'))\ntrain = files[:100]",
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for call, made in results_of_other_files(Arbitrary.LISTING, context).items():
            if consequence := consequence_of_order(call, context):
                message = f"this returns files in the disk's own order, which decides {consequence}"
                yield Finding(call, message, "sort the listing", related=(made,))
        for listing in listings(context):
            if consequence := consequence_of_order(listing, context):
                name = last_name(listing.func)
                yield Finding(
                    listing,
                    f"`{name}()` lists files in the disk's own order, which decides {consequence}",
                    help="sort the folders and the files" if name == "walk" else "sort the listing",
                    fix=sorting_fix(listing, context),
                )


def sorting_fix(listing: cst.Call, context: Context) -> Fix | None:
    name = last_name(listing.func)
    if name == "walk" or context.names.bindings.owner("sorted", listing):
        return None
    tree, carriers = context.tree, context.flow.carriers(listing)
    is_lazy = name not in ("glob", "listdir") or (
        not context.names.callee(listing)
        and context.values.of(receiver(listing)).kind is ValueKind.STRING
    )
    closed = (type(tree.parent(each)) is cst.WithItem or tree.call_on(each) for each in carriers)
    if is_lazy and any(closed):
        return None
    opening, closing = "sorted(", ", key=lambda entry: entry.name)" if name == "scandir" else ")"
    takers = {context.names.callee(tree.call_taking(each)) for each in carriers}
    kept = not isinstance(tree.parent(listing), (cst.Arg, cst.CompFor, cst.For, cst.StarredElement))
    if "builtins.next" in takers or (kept and is_lazy):
        opening, closing = f"iter({opening}", f"{closing})"
    return Fix("Sort the listing", context.editor.wrap(listing, opening, closing))
