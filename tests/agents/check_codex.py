"""The real Codex. `make test-agents` runs these."""

import json

import pytest

from tests.agents.harness import AFTER, ANSWER, BEFORE, Workplace
from tests.fakes import Call, Fail, Overflow, Say

QUIET = """
check_for_update_on_startup = false
analytics.enabled = false
features = { plugins = false, apps = false }
"""
OTHER_WIRES = ["chat", "anthropic", "gemini"]
TRANSPORTS = {"http": (), "websocket": ("-c", "model_providers.tailrace.supports_websockets=true")}
LOG = "warn,codex_api=info"
PATCH = f"*** Begin Patch\n*** Update File: paint.txt\n@@\n-{BEFORE}+{AFTER}*** End Patch\n"


def codex(place, *arguments, then=("Paint it plum.",), status=0):
    """The events that it prints."""
    (place.home / ".codex").mkdir(exist_ok=True)
    (place.home / ".codex/config.toml").write_text(QUIET)
    done = place.run("codex", "exec", "--json", "-s", "workspace-write", *arguments, *then, status=status, RUST_LOG=LOG)
    # It falls back to HTTP without a word, except in its log.
    assert ("connected to Responses WebSocket" in done.stderr) == (TRANSPORTS["websocket"][1] in arguments)
    assert "falling back to HTTP" not in done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def answer(events):
    return [event["item"]["text"] for event in events if event.get("item", {}).get("type") == "agent_message"][-1]


def shell(command, reasoning):
    return Say(reasoning=reasoning, calls=[Call("exec_command", {"cmd": command})])


def script_an_edit(place):
    edit = shell(f"apply_patch <<'END'\n{PATCH}END", "Now change it.")
    place.fake.script(shell("cat paint.txt", "Look first."), edit, Say(ANSWER, reasoning="All done."))


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("wire", [*OTHER_WIRES, "responses"])
def test_it_reads_edits_and_replays_reasoning(tmp_path, wire, transport):
    with Workplace(tmp_path, wire) as place:
        script_an_edit(place)
        events = codex(place, *TRANSPORTS[transport])
    place.assert_edited_with_reasoning_intact()
    assert answer(events) == ANSWER
    assert '"web_search"' not in place.sent()


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_it_edits_with_its_free_form_patch_tool(tmp_path, wire):
    patch = Say(reasoning="Now change it.", calls=[Call("apply_patch", {"input": PATCH})])
    with Workplace(tmp_path, wire) as place:
        place.fake.script(shell("cat paint.txt", "Look first."), patch, Say(ANSWER, reasoning="All done."))
        assert answer(codex(place, "-m", "gpt-5.5")) == ANSWER
    place.assert_edited_with_reasoning_intact()


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_it_edits_in_code_mode(tmp_path, wire):
    def run(script, reasoning):
        return Say(reasoning=reasoning, calls=[Call("exec", {"input": script})])

    look = run('text(await tools.exec_command({cmd: "cat paint.txt"}))', "Look first.")
    patch = run(f"await tools.apply_patch({json.dumps(PATCH)})", "Now change it.")
    with Workplace(tmp_path, wire) as place:
        place.fake.script(look, patch, Say(ANSWER, reasoning="All done."))
        assert answer(codex(place, "-m", "gpt-6.3-astra")) == ANSWER
    place.assert_edited_with_reasoning_intact()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("failure", [Fail(429), Fail(503, "The model is overloaded."), Say(cut_after=3)])
def test_it_retries_what_tailrace_has_given_up_on(tmp_path, failure, transport):
    with Workplace(tmp_path, "chat", options="max_retries = 0\nqueue_retry_after = 1") as place:
        place.fake.script(failure, Say(ANSWER))
        assert answer(codex(place, *TRANSPORTS[transport])) == ANSWER


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_overflow_fails_one_turn_and_the_next_compacts(tmp_path, transport):
    with Workplace(tmp_path, "gemini") as place:
        place.fake.script(shell("cat paint.txt", "Look first."), Overflow(), Say("marker-5150"), Say(ANSWER))
        failed = codex(place, *TRANSPORTS[transport], status=1)[-1]
        assert "context window" in failed["error"]["message"]
        assert answer(codex(place, *TRANSPORTS[transport], then=("resume", "--last", "Go on."))) == ANSWER
    assert "marker-5150" in place.sent()
    assert "teal-4711" not in place.sent()
