"""Reading the ledger. Every function needs a transaction."""

from collections.abc import Sequence

from tailrace.config.schema import Options
from tailrace.spend import reservations
from tailrace.spend.ledger import FIGURES, OVERALL, Line, Tally
from tailrace.spend.reservations import Standing
from tailrace.storage.database import Database


def tallies(database: Database, by: Sequence[str], since: str, until: str) -> list[tuple[tuple[str, ...], Tally]]:
    """`by` holds names of columns. Both days are included."""
    assert set(by) <= set(Line._fields)
    sums, names = ", ".join(f"SUM({figure})" for figure in FIGURES), ", ".join(by)
    rows = database.run(f"SELECT {names}, {sums} FROM ledger WHERE day BETWEEN ? AND ? GROUP BY {names}", since, until)
    found = [(tuple(row[: len(by)]), Tally(*map(int, row[len(by) :]))) for row in rows]
    return sorted(found, key=lambda entry: entry[0])


def standings(database: Database | None, options: Options, day: str) -> list[Standing]:
    """Every budget in the config, as it is enforced."""
    by_account = {name: client.budget for name, client in options.clients.items()} | {OVERALL: options.budget}
    budgets = [(account, budget) for account, budget in by_account.items() if budget]
    if database is None:
        return [Standing(account, budget) for account, budget in budgets]
    return [reservations.standing(database, account, budget, day) for account, budget in budgets]
