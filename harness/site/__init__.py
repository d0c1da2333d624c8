"""The compatibility table as people see it: pages, JSON and Markdown."""
