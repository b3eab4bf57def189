"""Workers under faults, checked against a ledger that owes nothing to the engine."""
