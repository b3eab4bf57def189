"""The checks of `make lint` that no stock linter makes. Each yields one line a problem."""
