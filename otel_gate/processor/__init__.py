"""The door for Python services: an SDK span processor."""
