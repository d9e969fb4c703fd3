"""Job options, and the job file that holds them."""
