"""A web service that enqueues in its requests' transactions, and streams progress."""
