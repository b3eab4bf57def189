"""A support agent that survives a kill, and waits for a person before it refunds."""
