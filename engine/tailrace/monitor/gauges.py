"""The state of the whole daemon at one moment."""

from msgspec import Struct


class BudgetGauge(Struct):
    used: int
    leased: int
    """Workers take it in blocks, so this is what a new request must fit beside."""
    limit: int


class Gauges(Struct):
    workers: int
    running: int
    queued: int
    parked: int
    lost_records: int
    byte_budgets: dict[str, BudgetGauge]
    cooling: list[str]
    """Each `provider/model` that is at the end of failover lists."""
