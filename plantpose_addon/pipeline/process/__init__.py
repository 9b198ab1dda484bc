"""Where jobs run: child processes, Ray clusters and Python environments."""
