"""An upstream with known timing, on every wire at once."""
