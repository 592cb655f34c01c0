"""Builds: the flavors, the tarballs made of them, and Debian packages."""
