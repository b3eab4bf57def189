"""A trip that is booked whole or not at all. Run `dbos-pg dev -- python -m examples.saga`."""
