"""The client of the media function, and the limits that both sides enforce."""
