"""A warm interpreter: it imports some modules once, and forks for each script that begins so.

python warm.py MODULE...
"""

import sys


def main() -> None:
    here = sys.path.pop(0)
    for name in sys.argv[1:]:
        __import__(name)
    loaded = set(sys.modules)
    sys.path.append(here)
    boot = __import__("boot")
    sys.path.pop()
    forks = boot.import_guest("executor.forks")
    for name in sys.modules.keys() - loaded:  # A script must not find them imported.
        del sys.modules[name]
    forks.main()


if __name__ == "__main__":
    main()
