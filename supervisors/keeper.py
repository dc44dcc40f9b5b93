"""The keeper as a program: `python -I -S keeper.py LIFELINE_FD [LOCK_FD...]`.

Its code is in `keeping`, because Python compiles a script at every start but caches a module.
"""

import sys

if __name__ == "__main__":
    # An empty stand-in for the package, whose own `__init__` would import trio.
    package = sys.modules["supervisors"] = type(sys)("supervisors")
    package.__path__ = [__file__.rpartition("/")[0]]
    from supervisors.keeping import main

    main([int(fd) for fd in sys.argv[1:]])
