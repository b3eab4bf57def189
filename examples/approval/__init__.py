"""An expense that waits days for a person to approve it."""
