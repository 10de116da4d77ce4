"""Checking and fixing a project of texts, in this process and with nothing on disk."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detlint.analysis.context import RuleOptions
from detlint.lint.cache import Cache
from detlint.lint.checker import Checked
from detlint.lint.fixing import Fixer
from detlint.lint.parsing import on_deep_stack
from detlint.lint.selection import default_codes
from detlint.lint.settings import Profile
from detlint.lint.workspace import Workspace


class NoWorkers:
    """Stands in for the pool."""

    def map(self, work, names, job_for, answer=None):
        for name in names:
            if (job := job_for(name)) is not None:
                yield name, on_deep_stack(partial(work, job, answer))

    def close(self):
        pass


@dataclass
class Fixed:
    """What `--fix` made of one text."""

    text: str
    count: int
    remaining: Checked


def profile_with(codes, options):
    return Profile(frozenset(codes or default_codes()) | {"DET001"}, RuleOptions(**options))


def workspace_of(texts, profile):
    workspace = Workspace(Cache(), NoWorkers())
    for name, text in texts.items():
        workspace.add(name, Path(name), profile)
        workspace.substitute(name, text)
    return workspace


def check_text(text, name, profile):
    return workspace_of({name: text}, profile).check([name])[name]


def fix_texts(texts, profile, *, unsafe):
    fixer = Fixer(workspace_of(texts, profile), dict.fromkeys(texts, ()), unsafe=unsafe)
    remaining = fixer.run()
    for name, reason in fixer.refusals.items():
        remaining[name].errors.append(f"not fixed: {reason}")
    texts = texts | {name: edited.text for name, edited in fixer.edited.items()}
    return {name: Fixed(texts[name], fixer.counts[name], remaining[name]) for name in texts}


def fix_text(text, name, profile, *, unsafe):
    return fix_texts({name: text}, profile, unsafe=unsafe)[name]


def check_project(texts, *codes, **options):
    """The findings in `{name: text}`, by file and place."""
    checked = workspace_of(texts, profile_with(codes, options)).check(sorted(texts))
    assert not [error for each in checked.values() for error in each.errors]
    return [finding for each in checked.values() for finding in each.diagnostics]


def fix_project(texts, *codes, unsafe=True, **options):
    """`{name: text}` after `--fix`."""
    fixed = fix_texts(texts, profile_with(codes, options), unsafe=unsafe)
    assert not [error for each in fixed.values() for error in each.remaining.errors]
    return {name: each.text for name, each in fixed.items()}
