"""A real client drives `gbnc lsp` in another process."""

import asyncio
import math
import re
import sys

import pytest
import pytest_lsp
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException

from tests.support import gbnc

pytestmark = pytest.mark.asyncio(loop_scope="module")

MODEL = """\
node 𝒳 { mean = 1, sd = 2 }
node Größe { intercept = 0, sd = 1 }
arc 𝒳 -> Größe = 0.5
"""
COMMAND = [sys.executable, "-c", "from gbndsl.app.cli import main; main()", "lsp", "--stdio"]


@pytest_lsp.fixture(
    config=pytest_lsp.ClientServerConfig(server_command=COMMAND),
    scope="module",
    loop_scope="module",
)
async def client(lsp_client: pytest_lsp.LanguageClient):
    @lsp_client.feature(lsp.CLIENT_REGISTER_CAPABILITY)
    def register(params):
        lsp_client.registrations = params.registrations

    capabilities = pytest_lsp.client_capabilities("visual-studio-code")
    await lsp_client.initialize_session(lsp.InitializeParams(capabilities=capabilities))
    yield
    await lsp_client.shutdown_session()


class Buffer:
    def __init__(self, client, uri, text):
        self.client, self.uri, self.text, self.version = client, uri, text, 1
        self.id = lsp.TextDocumentIdentifier(uri)
        item = lsp.TextDocumentItem(uri, "gbn", 1, text)
        client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))

    def type(self, text):
        self.text, self.version = text, self.version + 1
        self.client.diagnostics.pop(self.uri, None)
        self.client.text_document_did_change(
            lsp.DidChangeTextDocumentParams(
                lsp.VersionedTextDocumentIdentifier(self.version, self.uri),
                [lsp.TextDocumentContentChangeWholeDocument(text)],
            )
        )

    def close(self):
        self.client.text_document_did_close(lsp.DidCloseTextDocumentParams(self.id))

    def at(self, word):
        """The position of the last `word`, in UTF-16 units."""
        lines = re.split("\r\n|\n", self.text[: self.text.rindex(word)])
        return lsp.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)

    async def marks(self):
        return await published(self.client, self.uri)

    async def hover(self, word):
        found = await self.client.text_document_hover_async(lsp.HoverParams(self.id, self.at(word)))
        return found and found.contents.value


async def published(client, uri):
    async with asyncio.timeout(60):
        while uri not in client.diagnostics:
            await asyncio.sleep(0.005)
    return list(client.diagnostics.pop(uri))


@pytest.fixture
def opened(client, tmp_path):
    buffers = []

    def open_buffer(name, text):
        buffers.append(Buffer(client, (tmp_path / name).as_uri(), text))
        return buffers[-1]

    yield open_buffer
    for buffer in buffers:
        buffer.close()


async def test_diagnostics_follow_typing_in_utf16_positions(opened):
    buffer = opened("mödel one.gbn", MODEL.replace("\n", "\r\n") + "# \u2028\narc 𝒳 <- Größe")
    (mark,) = await buffer.marks()
    assert mark.range == lsp.Range(lsp.Position(4, 7), lsp.Position(4, 9))
    assert "write B -> A" in mark.message
    buffer.type(MODEL + "query covariance(𝒳, Grösse)\nnode 𝒳 { mean = 0, sd = 1 }")
    misspelt, twice = await buffer.marks()
    assert (misspelt.range.start, misspelt.severity) == (buffer.at("Grösse"), 1)
    assert "did you mean Größe?" in misspelt.message
    assert twice.related_information[0].location.range.start == lsp.Position(0, 5)
    buffer.type(MODEL)
    assert await buffer.marks() == []


async def test_every_half_typed_prefix_is_served(client, opened):
    buffer, rest = opened("m.gbn", MODEL), 'scenario "s 😀" { set arc 𝒳 -> Größe = 1/3 }'
    for length in range(1, len(rest)):
        buffer.type(MODEL + rest[:length])
        end = lsp.Position(3, 999)
        await client.text_document_completion_async(lsp.CompletionParams(buffer.id, end))
        await client.text_document_hover_async(lsp.HoverParams(buffer.id, end))
        await client.text_document_definition_async(lsp.DefinitionParams(buffer.id, end))
        assert length % 10 or await buffer.marks()
    assert client.messages == []


async def test_an_unsaved_edit_reaches_the_files_that_import_it(client, opened, tmp_path):
    (tmp_path / "model.gbn").write_text(MODEL, "utf-8")
    questions = opened("questions.gbn", 'import "model.gbn"\nquery mean(Größe)\n')
    assert await questions.marks() == []
    model = opened("model.gbn", MODEL.replace("Größe", "Size"))
    assert "no node Größe" in (await questions.marks())[0].message
    model.type(MODEL)
    assert await questions.marks() == []


async def test_mistakes_in_a_closed_table_are_shown_and_cleared(client, opened, tmp_path):
    table = tmp_path / "nodes.csv"
    table.write_text("name,mean,sd\nA,0,-1\n")
    buffer = opened("m.gbn", 'nodes from "nodes.csv"\n')
    assert (await buffer.marks())[0].message == "nodes.csv has mistakes"
    assert (await published(client, table.as_uri()))[0].range.start == lsp.Position(1, 4)
    assert client.registrations[0].method == lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES
    table.write_text("name,mean,sd\nA,0,1\n")
    event = lsp.FileEvent(table.as_uri(), lsp.FileChangeType.Changed)
    client.workspace_did_change_watched_files(lsp.DidChangeWatchedFilesParams([event]))
    assert await buffer.marks() == await published(client, table.as_uri()) == []


async def test_a_fragment_is_checked_through_its_importer(opened, tmp_path):
    nodes, arc = MODEL.rsplit("\n", 2)[:2]
    (tmp_path / "whole.gbn").write_text(f'import "arcs.gbn"\n{nodes}', "utf-8")
    fragment = opened("arcs.gbn", arc)
    assert await fragment.marks() == []
    assert "nats" in await fragment.hover("->")
    fragment.type(arc.replace("Größe", "Grösse"))
    assert [mark.range.start for mark in await fragment.marks()] == [fragment.at("Grösse")]


async def test_a_buffer_without_a_file(client):
    buffer = Buffer(client, "untitled:Untitled-1", "\ufeffnod A")
    assert (await buffer.marks())[0].range.start == lsp.Position(0, 1)
    buffer.close()
    assert await buffer.marks() == []


async def test_completion_replaces_the_half_typed_name(client, opened):
    buffer = opened("m.gbn", MODEL + "query covariance(𝒳, Grö")
    params = lsp.CompletionParams(buffer.id, lsp.Position(3, 24))
    items = await client.text_document_completion_async(params)
    assert [item.label for item in items] == ["𝒳", "Größe"]
    assert items[1].text_edit.range == lsp.Range(buffer.at("Grö"), params.position)


async def test_definition_references_and_rename_cross_imports(client, opened, tmp_path):
    (tmp_path / "model.gbn").write_text(MODEL, "utf-8")
    model = (tmp_path / "model.gbn").as_uri()
    buffer = opened("q.gbn", 'import "model.gbn"\nquery mean(Größe | 𝒳 = 1)\n')
    at = buffer.at("Größe")
    found = await client.text_document_definition_async(lsp.DefinitionParams(buffer.id, at))
    assert (found.uri, found.range.start) == (model, lsp.Position(1, 5))
    uses = await client.text_document_references_async(
        lsp.ReferenceParams(lsp.ReferenceContext(False), buffer.id, at)
    )
    assert {(use.uri, use.range.start.character) for use in uses} == {(buffer.uri, 11), (model, 10)}
    marked = await client.text_document_prepare_rename_async(lsp.PrepareRenameParams(buffer.id, at))
    edit = await client.text_document_rename_async(lsp.RenameParams(buffer.id, at, "in cm"))
    assert list(edit.changes[buffer.uri]) == [lsp.TextEdit(marked, '"in cm"')]
    assert [each.range.start.line for each in edit.changes[model]] == [1, 2]
    with pytest.raises(JsonRpcException, match="already has the node 𝒳"):
        await client.text_document_rename_async(lsp.RenameParams(buffer.id, at, "𝒳"))


async def test_formatting(client, opened):
    buffer = opened("m.gbn", MODEL.replace(" = ", "="))
    params = lsp.DocumentFormattingParams(buffer.id, lsp.FormattingOptions(4, True))
    (edit,) = await client.text_document_formatting_async(params)
    assert edit == lsp.TextEdit(lsp.Range(lsp.Position(0, 0), lsp.Position(3, 0)), MODEL)
    buffer.type("node  {")
    assert await client.text_document_formatting_async(params) is None


async def test_hover_shows_marginals_and_costs(opened):
    scenarios = "scenario s { shift mean 𝒳 by 2 }\nscenario g { vary mean 𝒳 from 1 to 5 steps 3 }"
    buffer = opened("m.gbn", f"{MODEL}{scenarios}\nquery kl(s)\n")
    assert "mean      0.5\nsd        1.41421\nvariance  2" in await buffer.hover("Größe")
    # Without refit the child's mean is off by 0.5 X; with it, its variance doubles.
    assert f"0.625 nats\nKL with refit  {math.log(2) / 2:.6g} nats" in await buffer.hover("->")
    assert ": 0.5 nats" in await buffer.hover("s)")
    assert "is a grid" in await buffer.hover("g {")
    assert "kl(SCENARIO" in await buffer.hover("kl")
    assert await buffer.hover("steps") is None
    buffer.type(MODEL + "arc Größe -> 𝒳 = 1")
    assert "the model has mistakes" in await buffer.hover("Größe")


async def test_hover_in_a_mixed_network_and_over_a_scenarios_arcs(opened):
    buffer = opened(
        "m.gbn",
        """node Kind [a, b] { 1/2, 1/2 }
node X { mean = 0, sd = 1 }
node Y given Kind {
  a: intercept = -1, sd = 1
  b: intercept = 1, sd = 1
}
arc X -> Y = 1
scenario blind { remove arc Kind -> Y refit }
scenario steep { scale arc X -> Y [Kind = a] by 2 }
scenario other { add arc Kind -> X refit }
""",
    )
    assert "variance  3" in await buffer.hover("Y given")
    assert "a  0.5\nb  0.5" in await buffer.hover("Kind {")
    # Either refit doubles the variance.
    refitted = f"KL with refit  {math.log(2) / 2:.6g} nats"
    assert f"0.5 nats\n{refitted}" in await buffer.hover("> Y =")
    assert f"0.5 nats\n{refitted}" in await buffer.hover("> Y [")
    assert refitted in await buffer.hover("> Y refit")
    assert ": 0.25 nats" in await buffer.hover("steep")
    assert await buffer.hover("> X refit") is None


async def test_hover_keeps_names_as_text(opened):
    buffer = opened("m.gbn", 'node S ["```<b>", b] { 1/4, 3/4 }')
    text = await buffer.hover("S [")
    assert text.startswith("````text\n") and '"```<b>"  0.25' in text


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "gbndsl.app.lsp.server", raising=False)
    monkeypatch.setitem(sys.modules, "pygls.exceptions", None)
    result = gbnc("lsp")
    assert result.exit_code == 2
    assert "pip install pygls" in result.stderr


LOOPED = """\
let n = 3
node X@0 ~ normal(0, sd = 1)
for t from 1 to n {
  node D@t = 2 * X@(t - 1)
  node X@t ~ normal(D@t, sd = 1)
}
scenario wider {
  set variance X@0 = 4
}
"""
CORRELATED = """\
node Piling ~ normal(10, sd = 2)
node Days ~ normal(5, sd = 1)
correlate Piling, Days = 0.4
scenario rock { set correlation Piling, Days = 0.6 }
"""


async def test_a_loop_is_outlined_and_folded(client, opened):
    buffer = opened("looped.gbn", LOOPED)
    assert await buffer.marks() == []
    symbols = await client.text_document_document_symbol_async(lsp.DocumentSymbolParams(buffer.id))
    outline = {each.name: [child.name for child in each.children or ()] for each in symbols}
    assert outline == {"n": [], "X@0": [], "for t from 1 to n": ["D@t", "X@t"], "wider": []}
    folds = await client.text_document_folding_range_async(lsp.FoldingRangeParams(buffer.id))
    assert [(each.start_line, each.end_line) for each in folds] == [(2, 4), (6, 7)]


async def test_hover_and_rename_reach_correlations(client, opened):
    buffer = opened("correlated.gbn", CORRELATED)
    assert await buffer.marks() == []
    assert "marginal of Days" in await buffer.hover("Days = 0.4")
    assert "marginal of Piling" in await buffer.hover("Piling, Days = 0.6")
    asked = lsp.RenameParams(buffer.id, buffer.at("Days = 0.4"), "Weeks")
    edits = (await client.text_document_rename_async(asked)).changes[buffer.uri]
    places = sorted((each.range.start.line, each.range.start.character) for each in edits)
    assert places == [(1, 5), (2, 18), (3, 40)]
