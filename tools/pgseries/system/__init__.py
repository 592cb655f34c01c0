"""The machine: processes, the unprivileged account, apt, volumes, paths and the console."""
