"""Samplers for discrete models. Importing one of the backends here does not import JAX."""
