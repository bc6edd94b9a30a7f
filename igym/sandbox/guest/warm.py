"""A warm interpreter: it imports some modules once, and forks for each script that begins so.

python warm.py [PATH] MODULE...
"""

import sys


def main() -> None:
    here, *usual = sys.path
    sys.path[:] = [*(each for each in sys.argv[1:] if "/" in each), *usual]
    for name in sys.argv[1:]:
        if "/" not in name:
            __import__(name)
    loaded = set(sys.modules)
    sys.path[:] = [*usual, here]
    boot = __import__("boot")
    sys.path[:] = usual
    boot.import_guest("executor.forks").main(loaded)


if __name__ == "__main__":
    main()
