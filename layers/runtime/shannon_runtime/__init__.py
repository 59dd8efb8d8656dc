"""Runs a WSGI app on Lambda with response streaming, which the managed Python runtime lacks."""
