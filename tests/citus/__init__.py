"""Against a real Citus cluster on loopback: `make citus`."""
