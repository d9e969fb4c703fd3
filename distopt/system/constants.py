"""Constants that several packages share."""

POLL_SECONDS = 0.5  # the interval for checking state that publishes no notification
SHUTDOWN_TIMEOUT_SECONDS = 2.0  # how long a stopping process waits for the database
MIN_MONGODB_VERSION = 6  # the newest major version that conda-forge has for some platforms
