"""Triage AI agent spans with deterministic rules and send only the uncertain ones to an LLM judge."""
