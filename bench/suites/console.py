"""The console in Chromium: its first list over a huge history, a huge transcript, and a flood of events."""

import asyncio
import statistics
import time

from bench.figures import Figure, percentile
from bench.inputs import echo, fill
from taskyard import TaskSpec
from taskyard.v1.stats_service_pb2 import GetStatsRequest
from tests.gateway.console.browser import chromium, new_context
from tests.support.yard import Yard

LINES = 100_000
EVENTS_A_SECOND = 1000
NODE = f"""slots = 100
isolation = "host"
[executors.echo]
kind = "echo"
[executors.lines]
kind = "cmd"
argv = ["seq", "-f", "%g: compiled a module and wrote its object file to the build folder", "{LINES}"]
"""

# From the start of the navigation to the frame after the first row.
NOTE_FIRST_ROW = """window.firstRow = new Promise((resolve) => new MutationObserver((_, observer) => {
  if (!document.querySelector(".task")) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}).observe(document, { childList: true, subtree: true }))"""

FILES_FETCHED = """performance.getEntriesByType("resource")
  .filter((each) => each.name.includes("/panel/") && each.transferSize).length"""

FRAME_TIMES = """async ({ seconds, scroll }) => {
  const frame = () => new Promise(requestAnimationFrame);
  const times = [];
  for (let last = await frame(), end = last + 1000 * seconds; last < end; ) {
    if (scroll) document.querySelector(".scroller").scrollTop -= scroll;
    const now = await frame();
    times.push(now - last);
    last = now;
  }
  return times;
}"""

KEY_TO_FRAME = """async (key) => {
  const began = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - began;
}"""


async def cpu_clock(page):
    """Gives a function that reads the CPU time of the page's main thread in ms, which load barely moves."""
    session = await page.context.new_cdp_session(page)
    await session.send("Performance.enable", {"timeDomain": "threadTicks"})

    async def read():
        metrics = (await session.send("Performance.getMetrics"))["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    return read


async def first_list(browser, yard, client, size):
    for _ in range(20):
        await client.wait((await fill(client, size // 20, echo())).id)
    cold, warm, cpu, files = [], [], [], []
    for _ in range(3):
        context = await new_context(browser, yard, yard.token)
        await context.add_init_script(NOTE_FIRST_ROW)
        page = await context.new_page()
        await asyncio.sleep(2)  # A new window keeps Chromium busy for a while.
        clock = await cpu_clock(page)
        for times in (cold, warm):
            await page.goto("/panel/default/tasks")
            times.append(await page.evaluate("firstRow"))
            cpu.append(await clock())
            files.append(await page.evaluate(FILES_FETCHED))
        await context.close()
    note = (
        f"{min(cpu[::2]):.0f} ms of the page's CPU and {files[0]} files; "
        f"a second visit takes {statistics.median(warm):.0f} ms and {files[1]} files"
    )
    yield Figure(f"First list with {size:,} tasks", statistics.median(cold), "ms", at_most=500, note=note)

    began = time.perf_counter()
    total = (await client.call(GetStatsRequest(periods=168))).total
    assert total.completed == total.waits == size
    yield Figure("A week's statistics with them", 1000 * (time.perf_counter() - began), "ms", at_most=50)


async def transcript(page, client, seconds):
    task = await client.wait((await client.submit(TaskSpec(executor="lines", prompt="Build"))).id)
    began = time.perf_counter()
    await page.goto(f"/panel/default/tasks?task={task.id}")
    await page.locator(".said", has_text=f"{LINES}: compiled").wait_for()
    yield Figure(f"Opening a transcript of {LINES:,} lines", time.perf_counter() - began, "s")
    clock = await cpu_clock(page)
    cpu = await clock()
    times = await page.evaluate(FRAME_TIMES, {"seconds": seconds, "scroll": 300})
    note = f"300 px and {(await clock() - cpu) / len(times):.1f} ms of CPU a frame"
    yield Figure(
        "Frame time scrolling it, 95th percentile", percentile(times, 95), "ms", at_most=34, note=note
    )


async def flood(page, client, seconds):
    await page.goto("/panel/default/tasks")
    await page.locator(".task").first.wait_for()
    clock = await cpu_clock(page)
    cpu, before, began = await clock(), (await client.status()).sequence, time.perf_counter()

    async def submit():
        # Each task makes three events.
        for tick in range(1, 10 * seconds + 1):
            last = (await client.submit_many([echo()] * (EVENTS_A_SECOND // 30 + 1)))[-1]
            await asyncio.sleep(began + tick / 10 - time.perf_counter())
        return await client.wait(last.id)

    async def press():
        delays = []
        for key in "jjk" * seconds:
            delays.append(await page.evaluate(KEY_TO_FRAME, key))
            await asyncio.sleep(0.25)
        return delays

    frames = page.evaluate(FRAME_TIMES, {"seconds": seconds, "scroll": 0})
    last, delays, times = await asyncio.gather(submit(), press(), frames)
    ended = time.perf_counter()
    await page.locator(".task", has_text=last.id[:8]).filter(has_text="Completed").wait_for()
    lag = time.perf_counter() - ended
    events = (await client.status()).sequence - before
    cost = 1000 * (await clock() - cpu) / events
    note = f"{events / (ended - began):,.0f} events/s; {cost:.0f} ms of the page's CPU for each thousand"
    yield Figure("Frame time in a flood, 95th percentile", percentile(times, 95), "ms", at_most=34, note=note)
    yield Figure("From a key to its frame, 95th percentile", percentile(delays, 95), "ms", at_most=100)
    yield Figure("From the flood's end to a current list", lag, "s", at_most=2)


async def run(options):
    size, seconds = (10_000, 3) if options.quick else (1_000_000, 10)
    with Yard(options.folder) as yard:
        yard.start().start_node(NODE)
        async with yard.client() as client, chromium() as browser:
            async for figure in first_list(browser, yard, client, size):
                yield figure
            page = await (await new_context(browser, yard, yard.token)).new_page()
            for scenario in (transcript, flood):
                async for figure in scenario(page, client, seconds):
                    yield figure
