"""One inference request, from its route to its record.

source task: attempts.py ─ a leg for each attempt ─▶ bus ─▶ target task: outlet.py
"""
