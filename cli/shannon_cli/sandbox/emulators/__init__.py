"""Emulators of the AWS services and of Stripe, served on loopback."""
