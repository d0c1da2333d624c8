"""Confine one run, and record what it used and what it was refused.

There are two parts. A wall makes the kernel enforce what access.py allows: it is namespaces,
Landlock, or the container that this program runs in. An observer judges each system call that names
a file or an address, so that a refusal is known even when the script hides the error.
"""
