"""Jupyter: rich display, the `%%ppl` cell, and the widget."""
