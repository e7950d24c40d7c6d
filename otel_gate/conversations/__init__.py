"""What the gate remembers from one span to the next. `Memory` owns all of it."""
