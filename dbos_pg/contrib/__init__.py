"""Integrations. Each uses public names alone, and nothing else imports it."""
