"""A function for each page and each change. It is given a `Visit`, and returns the response."""
