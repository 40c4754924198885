"""The parts of `isolated`: what can be sent to a child process, and what that process does."""
