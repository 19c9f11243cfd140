"""One module for each format, whose `write(model)` gives lines of text, and what they share."""
