"""The user's own backup or crashed directory, made into a private copy that is safe to start."""
