"""The config file: its keys, its presets, and reading it. docs/configuration.md describes every key."""
