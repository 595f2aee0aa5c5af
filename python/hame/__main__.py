"""The `hame` command, which is also `python -m hame`."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the command, and gives its exit code."""
    # Python's own handler would only note the signal until the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["hame", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
