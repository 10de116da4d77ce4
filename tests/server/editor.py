"""An editor for the tests: pytest-lsp's client, and buffers that edits can be applied to."""

import asyncio
import re
from contextlib import asynccontextmanager

from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

from tests.engine.helpers import DETLINT

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


async def until(condition):
    for _ in range(12_000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("the server never answered")


@asynccontextmanager
async def open_editor(folder, like="neovim", encoding="utf-16"):
    client = await ClientServerConfig([str(DETLINT), "server"]).start()
    capabilities = client_capabilities(like)
    capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
    await client.initialize_session(types.InitializeParams(capabilities, root_uri=folder.as_uri()))
    try:
        yield Editor(client, folder, encoding)
    finally:
        await client.shutdown_session()
        await client.stop()


class Editor:
    def __init__(self, client, folder, encoding):
        self.client, self.folder, self.encoding = client, folder, encoding

    async def open(self, name, text):
        buffer = Buffer(self, name if ":" in name else (self.folder / name).as_uri(), text)
        item = types.TextDocumentItem(buffer.uri, "python", buffer.version, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await buffer.next_findings()
        return buffer


class Buffer:
    def __init__(self, editor, uri, text):
        self.client, self.uri, self.text, self.version = editor.client, uri, text, 1
        self.identifier = types.TextDocumentIdentifier(uri)
        self.findings = []
        self._codec, self._unit = _CODECS[editor.encoding]

    @property
    def codes(self):
        return [each.code for each in self.findings]

    async def next_findings(self):
        await until(lambda: self.uri in self.client.diagnostics)
        self.findings = list(self.client.diagnostics.pop(self.uri))
        return self.codes

    def type(self, text):
        self.text, self.version = text, self.version + 1
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version=self.version, uri=self.uri),
                [types.TextDocumentContentChangeWholeDocument(text)],
            )
        )

    async def actions(self, line, only=None):
        cursor = types.Position(line, 0)
        params = types.CodeActionParams(
            self.identifier, types.Range(cursor, cursor), types.CodeActionContext([], only)
        )
        return list(await self.client.text_document_code_action_async(params))

    async def hover(self, position):
        params = types.HoverParams(self.identifier, position)
        return await self.client.text_document_hover_async(params)

    def after(self, action):
        """The text with the action's edits, placed as the protocol's specification says."""
        if action.edit.document_changes:
            [change] = (c for c in action.edit.document_changes if c.text_document.uri == self.uri)
            assert change.text_document.version == self.version
        edits = change.edits if action.edit.document_changes else action.edit.changes[self.uri]
        text = self.text
        for edit in sorted(edits, key=lambda edit: edit.range.start)[::-1]:
            start, end = self._offset(edit.range.start), self._offset(edit.range.end)
            text = text[:start] + edit.new_text + text[end:]
        return text

    def marked(self, span):
        return self.text[self._offset(span.start) : self._offset(span.end)]

    def _offset(self, position):
        start = [0, *(each.end() for each in re.finditer(r"\r\n|\r|\n", self.text))][position.line]
        before = self.text[start:].encode(self._codec)[: position.character * self._unit]
        return start + len(before.decode(self._codec))
