"""Operating system services: resource limits, files, threads, processes and URLs."""
