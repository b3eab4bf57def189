"""An import that streams its progress to a reader."""
