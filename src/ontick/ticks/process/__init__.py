"""Child processes: starting one, relaying its output, and seeing that it ends."""
