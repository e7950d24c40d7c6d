"""Time, tokens and retries of a judge over a list of items, alone or beside another."""
