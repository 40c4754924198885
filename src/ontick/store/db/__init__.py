"""Connections and transactions, on PostgreSQL and SQLite. Nothing here knows what the tables hold.

Start with `database.py`, which opens a transaction, and `sql.py`, which runs statements in one.
"""
