"""One module for each format, with `read(data, file)`, and what they share."""
