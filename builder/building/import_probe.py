"""A script for the Python that a wheel is for, which may be as old as 3.7.

Its arguments: a file that gets a line for each module that was imported, then the modules.
"""

import importlib
import os
import sys

if __name__ == "__main__":
    with open(sys.argv[1], "w", buffering=1) as imported:  # noqa: PTH123
        for name in sys.argv[2:]:
            importlib.import_module(name)
            if sys.float_info.min / 2 == 0:
                sys.exit("it makes the whole process flush subnormal numbers to zero")
            print(name, file=imported)
    os._exit(0)  # A module may have started a thread that never ends.
