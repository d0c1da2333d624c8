"""The compatibility table: its files, their verdicts, and the site made of them."""
