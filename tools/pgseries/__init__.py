"""The workbench of the series. Its interface is the command line, not these modules."""
