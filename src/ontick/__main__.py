"""`python -m ontick`."""

from ontick.cli import main

if __name__ == "__main__":
    main(prog_name="ontick")
