"""What trials measure with: the machine, probes, pgbench's logs and simulated delays."""
