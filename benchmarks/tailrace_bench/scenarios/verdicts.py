"""Figures beside their targets."""


class Verdicts:
    def __init__(self) -> None:
        self.missed = 0

    def note(self, text: str) -> None:
        print(f"      {text}", flush=True)

    def at_most(self, what: str, value: float, target: float, unit: str = "", detail: str = "") -> None:
        met = value <= target
        self.missed += not met
        shown = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        line = f"{'ok  ' if met else 'MISS'}  {what}: {shown}{unit} (target: at most {target:g}{unit})"
        print(f"{line}; {detail}" if detail else line, flush=True)
