"""What every method stands on: checked counts in row blocks, transforms and models."""
