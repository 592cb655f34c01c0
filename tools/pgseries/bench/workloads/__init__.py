"""What a workload is: its file, its variables and its scripts."""
