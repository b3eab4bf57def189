"""Durable calls: what a body does, recorded once and replayed ever after."""
