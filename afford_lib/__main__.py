import sys

from afford_lib.cli import main

if __name__ == "__main__":
    sys.exit(main())
