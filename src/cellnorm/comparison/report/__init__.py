"""The report: one page, with its style and figures inside it."""
