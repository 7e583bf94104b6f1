"""The vocabulary that every wire shares, and the plumbing that moves it.

Nothing is imported here: the wires use the data modules and must not pull in trio.
"""
