"""The requests and notifications that the server answers."""

import asyncio
import os
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from detlint import __version__
from detlint.lint.workers import NEUTRAL_FOLDER
from detlint.server.review import Review
from detlint.server.session import Session

_QUICK_FIX = "quickfix"
_FIX_ALL = "source.fixAll.detlint"


class _Server(LanguageServer):
    """The connection to one editor."""

    def __init__(self) -> None:
        # Whole texts, because pygls misplaces a partial change that follows a form feed.
        super().__init__("detlint", __version__, types.TextDocumentSyncKind.Full)
        self.session = Session(self, Path.cwd())
        self.disk_watch: asyncio.Task[None] | None = None
        self.was_shut_down = False


def serve() -> int:
    """Returns the exit status that the protocol prescribes."""
    server = _Server()
    os.chdir(NEUTRAL_FOLDER)  # the server may outlive the folder that it was started in
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    kinds = types.CodeActionOptions([_QUICK_FIX, _FIX_ALL])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)(_code_actions)
    server.feature(types.SHUTDOWN)(_shutting_down)
    try:
        server.start_io()
    finally:
        server.session.reviewer.close()
    return 0 if server.was_shut_down else 1


def _opened(ls: _Server, params: types.DidOpenTextDocumentParams) -> None:
    ls.disk_watch = ls.disk_watch or asyncio.create_task(ls.session.follow_files())
    ls.session.schedule(params.text_document.uri)


def _changed(ls: _Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.session.schedule(params.text_document.uri, typing=True)


def _closed(ls: _Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.session.forget(params.text_document.uri)


def _shutting_down(ls: _Server, params: None) -> None:
    ls.was_shut_down = True


async def _hover(ls: _Server, params: types.HoverParams) -> types.Hover | None:
    review = await ls.session.review(params.text_document.uri)
    return review.hover(params.position) if review else None


async def _code_actions(ls: _Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, context = params.text_document.uri, params.context
    review = await ls.session.review(uri)
    if review and review.edits_other_files(params.range):  # they may have changed since
        review = await ls.session.review(uri, fresh=True)
    if review is None:
        return []
    actions = [
        types.CodeAction(
            title=fix.title,
            kind=_QUICK_FIX,
            diagnostics=[fix.diagnostic],
            is_preferred=fix.preferred,
            edit=_workspace_edit(ls, fix.edits),
        )
        for fix in (review.quick_fixes(params.range) if _wants(context, _QUICK_FIX) else ())
    ]
    # Editors ask on every move of the cursor, which is too often to fix a whole file.
    asked = context.only or context.trigger_kind != types.CodeActionTriggerKind.Automatic
    if review.has_safe_fixes and asked and _wants(context, _FIX_ALL):
        actions += await _fix_all(ls, uri, review)
    return actions if ls.session.is_current(review) else []


def _wants(context: types.CodeActionContext, kind: str) -> bool:
    """`source` and `source.fixAll` both cover `source.fixAll.detlint`."""
    return not context.only or any(
        not each or f"{kind}.".startswith(each + ".") for each in context.only
    )


async def _fix_all(ls: _Server, uri: str, review: Review) -> list[types.CodeAction]:
    fixed = await ls.session.fix_safely(review)
    if fixed == review.draft.text:
        return []
    edit = _workspace_edit(ls, {uri: [review.edit_to(fixed)]})
    return [types.CodeAction("detlint: Apply all safe fixes", _FIX_ALL, edit=edit)]


def _workspace_edit(ls: _Server, edits: dict[str, list[types.TextEdit]]) -> types.WorkspaceEdit:
    """With a version where the editor takes one, so that it refuses an edit for older text."""
    workspace = ls.client_capabilities.workspace
    if not (workspace and workspace.workspace_edit and workspace.workspace_edit.document_changes):
        return types.WorkspaceEdit(changes=edits)
    changes = []
    for uri in edits:
        version = ls.workspace.get_text_document(uri).version  # none for a file that is not open
        document = types.OptionalVersionedTextDocumentIdentifier(uri, version)
        changes.append(types.TextDocumentEdit(document, edits[uri]))
    return types.WorkspaceEdit(document_changes=changes)
