"""The model IR: small, immutable, and free of loops, families and other sugar."""
