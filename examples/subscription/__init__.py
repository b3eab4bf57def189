"""A subscription that bills each month, for years."""
