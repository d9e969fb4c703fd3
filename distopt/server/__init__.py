"""The MongoDB that distopt starts itself, and its certificates."""
