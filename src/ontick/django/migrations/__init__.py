"""The store's tables, and the dashboard's permissions."""
