"""What requests cost, and what they may cost: prices, the ledger and budgets."""
