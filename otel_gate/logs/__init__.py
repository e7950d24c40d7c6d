"""What log records bring to the gate: the content of steps, and feedback."""
