"""Run as a program: a worker, on the socket that its argument names."""

import sys

from hyperloom.runtime.loading.garbage import quickly

if __name__ == "__main__":
    with quickly():
        from hyperloom.runtime.worker.server import main
    main(int(sys.argv[1]))
