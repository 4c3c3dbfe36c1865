"""`python -m samebits_daemon` is the `samebits` command."""

import sys

from samebits_daemon.cli import main

if __name__ == "__main__":
    sys.exit(main())
