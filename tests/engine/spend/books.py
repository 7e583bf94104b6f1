"""A database for one test, read with the driver alone."""

import json
import sqlite3
from contextlib import closing, contextmanager
from decimal import Decimal
from http.client import HTTPConnection

import psycopg

from tailrace.config import load
from tailrace.storage.location import database_of
from tests.daemon import Daemon, eventually

PRICES = '[prices."up/*"]\ninput = 0\noutput = 1000\n'
"""A tenth of a cent for each output token, and nothing for input, so that a reservation is a round sum."""


def budget(usd, per="day"):
    return f'budget = {{ usd = {usd}, per = "{per}" }}\n'


def client(name, settings=""):
    return f'[clients.{name}]\nkey = "key-of-{name}"\n{settings}'


def key(name):
    return {"authorization": f"Bearer key-of-{name}"}


@contextmanager
def leaving_client(port, body, headers=None):
    """Sends a Chat request, and hangs up at the end of the block."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body), headers or {})
        yield connection


class Books:
    def __init__(self, folder, url=None):
        self.folder, self.url = folder, url
        self.data_dir = folder / "data"
        self._url_line = f"database_url = {json.dumps(url)}\n" if url else ""
        self.config = f"data_dir = {json.dumps(str(self.data_dir))}\n{self._url_line}"

    def daemon(self, config, name="node", **options):
        """All of a test's daemons share its database. With PostgreSQL they share nothing else."""
        daemon = Daemon(self.folder / name, **options)
        if not self.url:
            daemon.data_dir = self.data_dir
        daemon.write_config(self.shared(config))
        return daemon

    def shared(self, config):
        return self._url_line + config

    def database(self):
        return database_of(load.parse_options(self.config), None)

    def sql(self, statement):
        if self.url:
            connection = psycopg.connect(self.url, autocommit=True)
        else:
            connection = sqlite3.connect(self.data_dir / "tailrace.db", isolation_level=None)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def usd(self, statement):
        rows = self.sql(statement)
        return Decimal(rows[0][0] or 0) / 10**9 if rows else 0

    @property
    def ledger(self):
        return self.usd("SELECT SUM(cost) FROM ledger")

    @property
    def estimated(self):
        return self.usd("SELECT SUM(estimated) FROM ledger")

    @property
    def reserved(self):
        return self.usd("SELECT SUM(amount) FROM reservations WHERE charged = 0")

    def enforced(self, account=""):
        spent = self.usd(f"SELECT spent FROM balances WHERE client_key = '{account}' AND period = 'total'")
        return spent + self.reserved

    def records(self, at_least=0):
        eventually(lambda: self.sql("SELECT COUNT(*) FROM records")[0][0] >= at_least)
        return [json.loads(text, parse_float=Decimal) for (text,) in self.sql("SELECT record FROM records ORDER BY id")]

    def settled(self):
        """The ledger's sum, once nothing is reserved."""
        eventually(lambda: not self.sql("SELECT 1 FROM reservations WHERE charged = 0"))
        return self.ledger
