"""What a command answers with: a typed value, and blocks for a terminal or for Markdown."""
