"""What ontick adds to `manage.py`."""
