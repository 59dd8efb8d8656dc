"""A load test with injected faults, on the sandbox and on Lambda, that verifies every request."""
