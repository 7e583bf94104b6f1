"""Measuring streaming latency: a load generator, a simulated upstream, reports, and tailrace's own scenarios."""
