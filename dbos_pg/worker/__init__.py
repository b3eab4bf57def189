"""The worker: it claims workflows, runs their bodies and writes what they do."""
