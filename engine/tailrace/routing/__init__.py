"""Who may ask, where a request goes, and with which headers."""
