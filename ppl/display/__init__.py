"""Text, tables and pictures for people to read."""
