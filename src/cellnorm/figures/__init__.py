"""Drawing from plain data with matplotlib. `cellnorm.pl` and the report both use it."""
