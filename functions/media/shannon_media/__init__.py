"""The media function: downloads and parses images and documents. Start at `handler`.

Its role has no access to any other resource of the gateway.
"""
