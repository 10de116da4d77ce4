"""What one file tells the others. It depends on the file's text alone, and goes through JSON.

A file cannot know what its imports are, so it describes an object by a *reference*: a root, then
steps, separated by spaces. `Trainer(model).fit` may be "import:.engine.Trainer () .fit".

| Root | Stands for |
|---|---|
| `import:a.b` | what is imported under that name |
| `global:name` | a name that only `import *` can have bound |
| `function:3`, `class:1` | a definition of the file, by number |
| `self:1`, `super:1` | an instance of that class, and its `super()` |
| `parameter:3:model` | whatever callers pass |
| `?` | something else |

The steps are `.name`, `()` and `loader`, which is a loader over that dataset. A list or a dict
stands for its items.
"""

from typing import Any, NamedTuple

References = tuple[str, ...]
UNKNOWN = "?"
ANY_NAME = "*"
TOP_LEVEL = -1  # the number of the code outside all functions


class Site(NamedTuple):
    """A call that may lead into the project, or that does something itself."""

    number: int  # among the file's calls
    row: int
    column: int
    label: str  # how a message names it
    callee: References = ()
    act: str = ""  # an `Act`
    library: str = ""
    seed: str = ""  # the parameter that a seeding takes as its seed, or `CONSTANT_SEED`
    later: bool = False
    indirect: bool = False  # the callee is handed over here, as to `spawn` or a loader
    in_loop: bool = False
    under_main_guard: bool = False
    seldom: bool = False  # even if its function runs on every step
    unit: str = ""  # if a loop of its own function runs it on every step, and why
    why: str = ""
    objects: tuple[tuple[int | str, References], ...] = ()  # arguments, by position or keyword
    sketches: tuple[tuple[int | str, Any], ...] = ()
    switch: str = ""  # a parameter of its function that must be true for it to run
    off: tuple[int | str, ...] = ()  # the arguments that are plainly false
    given: tuple[int | str, ...] | None = None  # all of them; unknown where some are unpacked


class FunctionSummary(NamedTuple):
    """A function, a method or a file's top level."""

    name: str
    owner: int | None  # the class of a method
    parameters: tuple[str, ...]  # without `self`
    sites: tuple[Site, ...]  # in the order that they run
    returns: References = ()
    sketch: Any = None  # of what it returns
    unit: str = ""  # if its own file shows that it runs on every step, and why
    why: str = ""
    never_hot: bool = False
    off_by_default: tuple[str, ...] = ()  # parameters
    is_property: bool = False
    is_handed_on: bool = False  # to a decorator or other code, which may call it
    autouse: bool = False  # a fixture that pytest runs for every test
    readback: Any = None  # the row and column at which it reads its argument back
    unordered: Any = None  # the `Arbitrary` that it returns, and the row and column that make it


class ClassSummary(NamedTuple):
    """A class, without what it inherits from other files."""

    name: str
    bases: References
    base_names: tuple[str, ...]  # as `Names.base_names` gives them
    members: dict[str, References]
    is_module: bool
    hands_on_options: bool  # its constructor, if it has one, passes `**options` to its base's


class LoaderSummary(NamedTuple):
    """A loader that copies these objects into workers, or a loop that sends its batches on."""

    row: int
    column: int
    objects: References
    several_workers: bool = False


class ImportSummary(NamedTuple):
    """One name of an import statement."""

    number: int  # of the statement
    name: str  # `UNKNOWN` for a module that is named at run time
    at_top: bool  # importing this file runs it


class Mention(NamedTuple):
    """A use of an imported name, or of an attribute of one."""

    name: str  # the last part; `ANY_NAME` if that is computed, or the whole is handed on
    reference: str
    text: str  # as written; empty where its uses cannot be told by their spelling


class ModuleSummary(NamedTuple):
    """One file."""

    names: dict[str, References]
    stars: tuple[str, ...]
    imports: tuple[ImportSummary, ...]
    functions: tuple[FunctionSummary, ...]  # by number, so the top level comes last
    classes: tuple[ClassSummary, ...]
    cloning_loaders: tuple[LoaderSummary, ...]
    sending_loops: tuple[LoaderSummary, ...]
    is_script: bool
    mentions: tuple[Mention, ...]
    uses_accelerator: bool
    added_to_path: tuple[str, ...]  # how each folder that it puts on `sys.path` ends
    seeders_handed_on: tuple[str, ...]  # the libraries whose seeding function it uses as a value

    @classmethod
    def from_json(cls, data: list[Any]) -> "ModuleSummary":
        """Sequences stay lists below the records, as nothing hashes or compares them."""
        raw = cls._make(data)
        functions = map(FunctionSummary._make, raw.functions)
        return raw._replace(
            imports=tuple(map(ImportSummary._make, raw.imports)),
            functions=tuple(
                each._replace(sites=tuple(map(Site._make, each.sites))) for each in functions
            ),
            classes=tuple(map(ClassSummary._make, raw.classes)),
            cloning_loaders=tuple(map(LoaderSummary._make, raw.cloning_loaders)),
            sending_loops=tuple(map(LoaderSummary._make, raw.sending_loops)),
        )
