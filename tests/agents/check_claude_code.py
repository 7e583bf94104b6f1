"""The real Claude Code. `make test-agents` runs these."""

import base64
import json

import pytest

from tests.agents.harness import AFTER, ANSWER, BEFORE, Workplace
from tests.fakes import Call, Fail, Overflow, Say

QUIET = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1"}
OTHER_WIRES = ["chat", "responses", "gemini"]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
)


def claude(place, *arguments, prompt="Paint it plum.", **env):
    options = ["--output-format", "json", "--permission-mode", "acceptEdits", *arguments]
    done = place.run("claude", "-p", prompt, *options, **QUIET, **env)
    return json.loads(done.stdout) | {"stderr": done.stderr}


def read(path):
    return Say(reasoning=f"Look at {path.name} first.", calls=[Call("Read", {"file_path": str(path)})])


def edit(path):
    change = {"file_path": str(path), "old_string": BEFORE.strip(), "new_string": AFTER.strip()}
    change["replace_all"] = False  # it would replay the call with this added, and the fakes sign arguments
    return Say("Editing.", reasoning="Now change it.", calls=[Call("Edit", change)])


@pytest.mark.parametrize("wire", [*OTHER_WIRES, "anthropic"])
def test_it_reads_edits_and_replays_reasoning(tmp_path, wire):
    with Workplace(tmp_path, wire) as place:
        place.fake.script(read(place.file), edit(place.file), Say(ANSWER, reasoning="All done."))
        result = claude(place)
    place.assert_edited_with_reasoning_intact()
    assert result["result"] == ANSWER
    assert "tailrace: 3 requests, 30 tokens in, 15 out" in result["stderr"]
    assert '"name": "WebSearch"' not in place.sent()


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_it_compacts_after_an_overflow_and_goes_on(tmp_path, wire):
    summary = Say("<summary>Asked for plum; marker-5150.</summary>")
    with Workplace(tmp_path, wire) as place:
        place.fake.script(read(place.file), edit(place.file), Overflow(), summary, Say(ANSWER))
        result = claude(place)
    assert result["result"] == ANSWER
    assert place.file.read_text() == AFTER
    assert "marker-5150" in place.sent()
    assert "Look at paint.txt first." not in place.sent()


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_it_finds_and_calls_a_deferred_tool(tmp_path, wire):
    search = Call("ToolSearch", {"query": "select:CronList", "max_results": 5})
    with Workplace(tmp_path, wire) as place:
        place.fake.script(Say(calls=[search]), Say(calls=[Call("CronList")]), Say(ANSWER))
        assert claude(place)["result"] == ANSWER
    offered = [json.dumps(request.body["tools"]) for request in place.fake.requests]
    assert ['"name": "CronList"' in tools for tools in offered] == [False, True, True]


@pytest.mark.parametrize("wire", ["responses", "gemini"])
def test_an_image_and_a_pdf_that_it_reads_reach_the_model(tmp_path, wire):
    with Workplace(tmp_path, wire) as place:
        (image := place.project / "dot.png").write_bytes(base64.b64decode(PIXEL))
        (document := place.project / "page.pdf").write_bytes(PDF)
        place.fake.script(read(image), read(document), Say(ANSWER))
        assert claude(place)["result"] == ANSWER
    assert PIXEL[:10] in place.sent()
    assert base64.b64encode(PDF).decode() in place.sent()


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_a_resumed_session_still_has_its_reasoning(tmp_path, wire):
    with Workplace(tmp_path, wire) as place:
        place.fake.script(read(place.file), Say("It is teal.", reasoning="Seen."), Say(ANSWER))
        claude(place)
        assert claude(place, "--continue")["result"] == ANSWER
    assert place.fake.replayed() == place.fake.issued_state[:2]


def test_a_sub_agent_on_another_tier_runs_on_the_same_model(tmp_path):
    task = {"description": "Look", "prompt": "Look around.", "model": "haiku", "run_in_background": False}
    with Workplace(tmp_path, "chat") as place:
        place.fake.script(Say(calls=[Call("Agent", task)]), Say("Found marker-2112."))
        place.fake.default = Say(ANSWER)
        assert claude(place)["result"] == ANSWER
    assert {request.body["model"] for request in place.fake.requests} == {"deepseek-reasoner"}
    assert "marker-2112" in place.sent()


@pytest.mark.parametrize("failure", [Fail(429), Fail(503, "The model is overloaded."), Say(cut_after=3)])
def test_it_retries_what_tailrace_has_given_up_on(tmp_path, failure):
    with Workplace(tmp_path, "chat", options="max_retries = 0\nqueue_retry_after = 1") as place:
        place.fake.script(failure, Say(ANSWER))
        result = claude(place)
    assert result["result"] == ANSWER
    assert "1 request failed" in result["stderr"]


def test_a_gateway_in_the_users_settings_is_overruled_and_left_as_it_was(tmp_path):
    with Workplace(tmp_path, "chat") as place:
        theirs = {"ANTHROPIC_BASE_URL": place.dead_end, "ANTHROPIC_AUTH_TOKEN": "other", "ANTHROPIC_MODEL": "other"}
        (settings := place.home / ".claude/settings.json").parent.mkdir()
        settings.write_text(text := json.dumps({"model": "other", "env": theirs}))
        place.fake.script(Say(ANSWER))
        assert claude(place, CLAUDE_CODE_MAX_RETRIES="0")["result"] == ANSWER
    assert settings.read_text() == text


def test_it_knows_the_models_limits_and_counts_its_context_without_a_generation(tmp_path):
    with Workplace(tmp_path, "gemini", "context_window = 123000") as place:
        report = claude(place, prompt="/context")["result"]
    assert "/ 123k" in report
    assert {request.path.rpartition(":")[2] for request in place.fake.requests} == {"countTokens"}
