"""A new config reaches every worker at once, and a broken one reaches none."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon import Daemon, eventually, provider
from tests.engine.daemon.callers import Caller, ask, held, wait_until_all_serve
from tests.fakes import FakeProvider, Say
from tests.legal import check_stream


@pytest.fixture(scope="module")
def fakes():
    with FakeProvider("chat", default=Say("old")) as old, FakeProvider("anthropic", default=Say("new")) as new:
        yield old, new


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), workers=2) as daemon:
        yield daemon


@pytest.fixture
def daemon(running, fakes):
    running.reload(provider("up", fakes[0]))
    return running


def answer(daemon):
    caller = ask(daemon, stream=False)
    assert caller.status == 200, caller.body
    return json.loads(caller.body)["choices"][0]["message"]["content"]


def on_both_workers(daemon):
    return {answer(daemon), answer(daemon)}


def test_reloads_under_load_drop_no_request_and_disturb_no_stream(daemon, fakes):
    gate, done, answers = threading.Event(), threading.Event(), []
    fakes[0].script(held(gate), held(gate))
    streams, workers = [Caller(daemon, wire).start() for wire in ("chat", "anthropic")], daemon.workers

    def keep_asking():
        while not done.is_set():
            answers.append(answer(daemon))

    with ThreadPoolExecutor(8) as pool:
        load = [pool.submit(keep_asking) for _ in range(8)]
        try:
            for fake in (*fakes, *fakes, *fakes):
                daemon.reload(provider("up", fake))
                so_far = len(answers)
                eventually(lambda: len(answers) > so_far + 30 or any(each.done() for each in load))  # noqa: B023
        finally:
            done.set()
    assert [each.exception() for each in load] == [None] * 8
    assert set(answers) == {"old", "new"}
    gate.set()
    for caller in streams:
        check_stream(caller.wire, caller.finish().body)
    assert (on_both_workers(daemon), daemon.workers) == ({"new"}, workers)


def test_once_a_reload_is_logged_no_worker_has_the_old_config(daemon, fakes):
    daemon.reload(provider("up", fakes[1]))
    assert on_both_workers(daemon) == {"new"}


def test_a_file_that_an_editor_replaces_is_reloaded_unasked(daemon, fakes):
    draft = daemon.folder / "draft"
    draft.write_text(daemon.config_path.read_text().replace(provider("up", fakes[0]), provider("up", fakes[1])))
    draft.replace(daemon.config_path)
    eventually(lambda: on_both_workers(daemon) == {"new"})


@pytest.mark.parametrize(
    ("flaw", "named"),
    [("max_retrys = 1", "max_retrys"), ('idle_timeout = "soon"', "idle_timeout"), ("[oops", "not valid TOML")],
)
def test_a_broken_config_keeps_the_old_one_and_names_the_key(daemon, fakes, flaw, named):
    daemon.write_config(f"{flaw}\n{provider('up', fakes[1])}")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: any(named in line and "stays in force" in line for line in daemon.log.splitlines()))
    assert on_both_workers(daemon) == {"old"}


def test_a_replacement_worker_gets_the_config_in_force_and_not_the_file(daemon, fakes):
    daemon.reload(provider("up", fakes[1]))
    daemon.config_path.unlink()
    daemon.wait_for_log("cannot read the file")
    daemon.workers[0].kill()
    daemon.wait_for_log("starting another")
    wait_until_all_serve(daemon)
    assert on_both_workers(daemon) == {"new"}


def test_a_key_that_takes_a_restart_says_so(daemon):
    daemon.reload("workers = 3\n")
    assert "workers has changed, which takes a restart" in daemon.log
