"""Benchmarks of dbos_pg beside its peers. Run them with `make bench`."""
