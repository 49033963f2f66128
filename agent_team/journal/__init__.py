"""The append-only journal, and the state and ledger folded from it."""
