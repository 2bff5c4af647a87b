"""One module per format, imported only when that format is met."""
