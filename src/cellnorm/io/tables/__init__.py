"""Tables of text: their rows, their layout and their numbers."""
