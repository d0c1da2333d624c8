"""`matrix`, `plan`, `merge` and `publish`: fill the compatibility table, and publish it."""
