"""One package per method: its options in `__init__`, and its `Model` in `model`."""
