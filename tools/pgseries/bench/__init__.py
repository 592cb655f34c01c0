"""Benchmarks: workloads, their measurement, and the report."""
