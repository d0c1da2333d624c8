"""The command line that every feature's `command.py` adds to: flags, questions and output."""
