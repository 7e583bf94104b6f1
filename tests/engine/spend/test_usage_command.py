import csv
import io
import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from tailrace.cli import main
from tests.daemon import provider
from tests.engine.gateway import Gateway
from tests.engine.spend.books import PRICES, budget, client, key
from tests.fakes import Say, Usage

ODD_MODEL = '=HYPERLINK("x"),[red]\x1b[2J:smile:\n'


def usage(folder, config, *arguments, code=0):
    (path := folder / "usage.toml").write_text(config)
    result = CliRunner().invoke(main, ["usage", "--config", str(path), *arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output if code else result.stdout


@pytest.fixture
def show(books, fake):
    fake.script(Say(usage=Usage(100, 250, cache_read=75)), Say("1234567", usage=None))
    with Gateway(
        books.config + client("a", budget(20)) + client("b") + provider("up", fake) + provider("odd", fake) + PRICES
    ) as gateway:
        gateway.ask("chat", "up/m", headers=key("a"))
        gateway.ask("chat", "up/n", headers=key("b"))
        gateway.ask("chat", f"odd/{ODD_MODEL}", headers=key("b"))
        gateway.record(3)
    config = f'{books.config}[clients.a]\nkey_env = "NOT_SET_HERE"\n{budget(20)}'
    return lambda *arguments: usage(books.folder, config, *arguments)


def test_the_table_marks_estimates_and_unknowns_and_shows_what_is_left(show):
    lines = [" ".join(line.split()) for line in show("--by", "client", "--by", "provider").splitlines()]
    assert "a up 1 100 250 75% $0.25" in lines
    assert "b odd 1 10 5 0% unknown" in lines
    assert next(line for line in lines if line.startswith("total 3")).endswith(" ~$0.252 + unknown")
    assert "a day $20.00 $0.25 $0.00 $19.75" in lines
    assert '=HYPERLINK("x"),[red]\\x1b[2J:smile:\\n' in show("--by", "model")


def test_json_has_exact_amounts_and_null_for_unknown(show):
    report = json.loads(show("--by", "model", "--format", "json"), parse_float=Decimal)
    costs = {row["model"]: row["cost_usd"] for row in report["rows"]}
    assert costs == {ODD_MODEL: None, "m": Decimal("0.25"), "n": Decimal("0.002")}
    assert (report["total"]["estimated_usd"], report["total"]["unpriced_attempts"]) == (Decimal("0.002"), 1)
    assert [(each["client"], each["left_usd"]) for each in report["budgets"]] == [("a", Decimal("19.75"))]
    assert json.loads(show("--format", "json", "--until", "2020-01-01"))["rows"] == []


def test_csv_cells_stay_text(show):
    rows = csv.DictReader(io.StringIO(show("--by", "model", "--format", "csv")))
    assert [(row["model"], row["cost_usd"]) for row in rows] == [
        ('\'=HYPERLINK("x"),[red]\\x1b[2J:smile:\\n', ""),
        ("m", "0.250000000"),
        ("n", "0.002000000"),
    ]


def test_with_no_ledger_it_says_so_and_makes_none(sqlite):
    shown = usage(sqlite.folder, sqlite.config + budget(5))
    assert "No usage" in shown
    assert "(overall) day $5.00 $0.00 $0.00 $5.00" in " ".join(shown.split())
    assert not sqlite.data_dir.exists()


def test_days_in_the_wrong_order_are_an_error(sqlite):
    assert "is after" in usage(sqlite.folder, sqlite.config, "--since", "2030-01-02", "--until", "2030-01-01", code=2)
