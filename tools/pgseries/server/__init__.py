"""Scratch servers: clusters, their settings, and psql."""
