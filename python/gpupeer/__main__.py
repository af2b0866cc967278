"""`python -m gpupeer`."""

from gpupeer._cli import program

if __name__ == "__main__":
    raise SystemExit(program())
