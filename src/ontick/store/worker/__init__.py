"""What a started scheduler does in its store. `poller.py` and `round.py` are the places to start reading."""
