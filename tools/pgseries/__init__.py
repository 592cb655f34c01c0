"""The workbench of the series. Its interface is the command line, not these modules."""

__version__ = "0.6"  # of the series and its tool; pyproject.toml reads it here
