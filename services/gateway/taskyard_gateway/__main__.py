import gc
import sys

if __name__ == "__main__":
    gc.set_threshold(100_000)  # A start is mostly imports, which make no garbage.
    from taskyard_gateway.main import main

    sys.exit(main())
