"""The Python interface. The commands are thin wrappers around it."""
