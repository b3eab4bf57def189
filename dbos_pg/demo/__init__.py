"""An invented shop for `dbos-pg demo`: its workflows, their services, and its traffic."""
