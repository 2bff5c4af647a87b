"""One module per group of tables. Its `rows()` yields a dict per row."""
