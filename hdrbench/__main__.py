"""`python -m hdrbench`."""

from hdrbench.cli import main

if __name__ == "__main__":
    main()
