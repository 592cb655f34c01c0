"""The commands that test the series: test, check and crash."""
