"""`bisect --track` and `compare`: find changes in a script's output, time or memory."""
