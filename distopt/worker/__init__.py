"""The processes that claim tasks, execute them and store their results."""
