"""A discrete model and query, lowered to numbered variables and small tables for backends."""
