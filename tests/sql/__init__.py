"""The SQL functions alone, over plain connections."""
