"""An import that is killed, and goes on from its last row."""
