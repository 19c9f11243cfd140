"""From the model IR back to text."""
