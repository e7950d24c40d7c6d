"""Rules, bounded run memory and risk. Pure: no I/O, clock or randomness."""
