"""A job's report (`schemas.report`), and its rendering as text, JSON and HTML."""
