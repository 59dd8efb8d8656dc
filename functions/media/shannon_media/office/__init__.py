"""Readers for Office, OpenDocument and RTF. Entry points: `zip_formats` and `ole_formats`."""
