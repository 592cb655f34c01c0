"""The workbench of the series. Its interface is the command line, not these modules."""

__version__ = "0.7"  # of the series and its tool; pyproject.toml reads it here
