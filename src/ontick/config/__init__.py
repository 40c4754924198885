"""Jobs as plain data: `JobConfig`, the providers that keep it, and the files it is read from."""
