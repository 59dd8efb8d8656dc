"""Runs the production app locally, against emulators of the AWS services that it calls."""
