"""What happens to a job or a run, as pure functions with no clock, thread or I/O.

Memory and the store each load what a decision needs, call the model, and save what it returns. Times are
seconds since the epoch. `runs.py` is the place to start reading.
"""
