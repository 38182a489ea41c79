"""Every bulk feature through gRPC, the SDK, REST and the CLI, at a usual size and at ten times that.

A row's figure is the worst growth among the interfaces, and its note has each one's two times.
"""

from statistics import median

from bench.figures import Figure
from bench.suites.wide.features import FEATURES
from bench.suites.wide.interfaces import INTERFACES
from bench.suites.wide.trial import Stage

# Linear, with room for noise.
MOST_GROWTH = 13
NOISY_SECONDS = 0.15


def add_arguments(parser):
    parser.add_argument("--feature", action="append", choices=FEATURES, help="repeatable; by default all")
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="repeatable; by default all")
    parser.add_argument("--scale", type=float, help="of the usual sizes: 1, or 0.1 with --quick")
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    parser.add_argument("--cpu", action="store_true", help="count all processes' CPU time, not wall time")


async def time(stage, options, feature, interface, size):
    if feature.alone:
        async with Stage.open(options) as own:
            return await own.time(feature, interface, size)
    times = [await stage.time(feature, interface, size)]
    if times[0] < NOISY_SECONDS and not options.quick:
        times += [await stage.time(feature, interface, size) for _ in range(2)]
    return median(times)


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
                usual, large = [await time(stage, options, feature, interface, n) for n in (size, 10 * size)]
                cells.append(f"{interface} {usual:5.3f} {large:6.3f}")
                growths.append(large / usual)
            if growths:
                measure = f"{name}: {size:,} and {10 * size:,} {feature.unit}"
                seconds = " | ".join(cell.rjust(17) for cell in cells)
                yield Figure(measure, max(growths), "times", at_most=MOST_GROWTH, note=f"{seconds} s")
