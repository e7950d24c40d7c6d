"""The estimated chance that an escalated step is a fault."""
