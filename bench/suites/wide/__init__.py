"""Every bulk feature through gRPC, the SDK, REST and the CLI, at a usual size and at ten times that."""

from bench.figures import Figure
from bench.suites.wide.features import FEATURES
from bench.suites.wide.interfaces import INTERFACES
from bench.suites.wide.trial import Stage

# Linear, with room for noise.
MOST_GROWTH = 13


def add_arguments(parser):
    parser.add_argument("--feature", action="append", choices=FEATURES, help="repeatable; by default all")
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="repeatable; by default all")
    parser.add_argument("--scale", type=float, help="of the usual sizes: 1, or 0.1 with --quick")
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    parser.add_argument("--cpu", action="store_true", help="count all processes' CPU time, not wall time")


async def run(options):
    scale = options.scale or (0.1 if options.quick else 1)
    async with Stage.open(options) as stage:
        for name in options.feature or FEATURES:
            feature, cells, growths = FEATURES[name], [], []
            size = max(1, round(feature.usual * scale))
            for interface in options.interface or INTERFACES:
                if interface not in feature.interfaces:
                    cells.append("")
                    continue
                usual, large = [await stage.time(feature, interface, n) for n in (size, 10 * size)]
                cells.append(f"{interface} {usual:5.2f} {large:5.2f}")
                growths.append(large / usual)
            if growths:
                measure = f"{name}: {size:,} and {10 * size:,} {feature.unit}"
                seconds = " | ".join(cell.rjust(16) for cell in cells)
                yield Figure(measure, max(growths), "times", at_most=MOST_GROWTH, note=f"{seconds} s")
