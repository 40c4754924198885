"""Threads, forks, signals and exit. Only this folder may use private names of CPython."""
