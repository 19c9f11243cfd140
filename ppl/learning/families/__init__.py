"""Conditionals that are learned as formulas and not as tables."""

from ppl.learning.families.dispatch import fit_family, needs_family

__all__ = ["fit_family", "needs_family"]
