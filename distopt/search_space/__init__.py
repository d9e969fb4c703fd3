"""Search spaces: their distributions, syntax and defaults."""
