"""Run one script under limits, end everything that it started, and print what happened as JSON.

The job is JSON: the file that the argument names, or else one line on standard input. When that
input closes, the tool has gone or has been interrupted, and the run is ended at once.
"""

import os
import sys
from importlib import import_module

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))  # -I leaves it out
    import_module("supervisor.run").main()
