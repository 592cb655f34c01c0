"""Builds: the flavors, and the tarballs made of them."""
