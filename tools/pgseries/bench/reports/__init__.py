"""Saved results, their statistics, and the tables and charts made of them."""
