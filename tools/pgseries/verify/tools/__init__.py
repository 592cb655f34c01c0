"""The part `tools` of `check`: backup and failover tools against the patched server."""
