"""Keeping jobs and runs in memory, for bare jobs and for a scheduler that has no store."""
