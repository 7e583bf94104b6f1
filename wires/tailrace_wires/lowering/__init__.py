"""Fitting a request to one provider.

Every step is deterministic, and looks back rather than ahead: adding a turn must not change the bytes of earlier
ones, or the provider's prompt cache misses and Anthropic refuses thinking that is bound to the old prefix.
"""
