"""What an operator sees of a running daemon: `/metrics` and the live page. Both are made from records, in the hub."""
