"""A shop whose orders survive a crash. `make demo` runs it."""
