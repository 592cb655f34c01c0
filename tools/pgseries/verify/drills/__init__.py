"""Drills: random sequences of what operators do, which must end on patched as they do on stock."""
