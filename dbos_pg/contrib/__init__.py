"""Integrations. They use public names alone, and nothing else imports them."""
