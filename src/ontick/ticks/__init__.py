"""What runs: functions, coroutines, commands, SQL and Celery tasks."""
