"""Checks an editor's text with the settings of its file, in a process that may safely crash."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from detlint.lint.checker import Checked, check_text, unreadable
from detlint.lint.fixing import fix_text
from detlint.lint.settings import Profile, SettingsFinder
from detlint.lint.source import UnreadableError
from detlint.lint.workers import Worker

Result = TypeVar("Result")


@dataclass(frozen=True)
class Draft:
    """All that the findings in a buffer depend on."""

    text: str
    name: str
    profile: Profile


def profile_for(path: Path, project: Path) -> Profile | None:
    """Read from disk each time, so it is never stale. Nothing if the file is excluded."""
    finder = SettingsFinder(project=project)
    return None if finder.excludes(path) else finder.for_file(path).profile_for(path)


def _check(draft: Draft) -> Checked:
    return check_text(draft.text, draft.name, draft.profile)


def _fix_safely(draft: Draft) -> str:
    return fix_text(draft.text, draft.name, draft.profile, unsafe=False).text


class Reviewer:
    def __init__(self) -> None:
        self._worker = Worker()
        self._queue = ThreadPoolExecutor(1)

    async def check(self, draft: Draft) -> Checked:
        outcome = await self._call(_check, draft)
        if isinstance(outcome, UnreadableError):
            return unreadable(outcome, draft.name, draft.profile)
        return outcome

    async def fix_safely(self, draft: Draft) -> str:
        outcome = await self._call(_fix_safely, draft)
        return draft.text if isinstance(outcome, UnreadableError) else outcome

    def close(self) -> None:
        self._worker.retire()
        self._queue.shutdown(cancel_futures=True)

    async def _call(
        self, work: Callable[[Draft], Result], draft: Draft
    ) -> Result | UnreadableError:
        return await asyncio.wrap_future(self._queue.submit(self._worker.call, work, draft))
