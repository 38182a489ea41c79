from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from taskyard._support.limits import MAX_RESPONSE_BYTES
from taskyard._support.times import seconds
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.event_pb2 import EVENT_TYPE_CREATED
from taskyard_scheduler.core.features.schedules import commands, timetable
from tests.support.simulation import Simulation, spec

BERLIN = ZoneInfo("Europe/Berlin")


def request(cron, **fields):
    return api.CreateScheduleRequest(schedule=api.Schedule(name="job", cron=cron, spec=spec(), **fields))


def firings(sim):
    return [datetime.fromtimestamp(row[5], BERLIN) for row in sim.events if row[3] == EVENT_TYPE_CREATED]


@pytest.mark.parametrize(
    ("eve", "expected"),
    [
        (datetime(2027, 3, 27, 23, tzinfo=BERLIN), ["28 03:00 CEST", "29 02:30 CEST"]),
        (datetime(2027, 10, 30, 23, tzinfo=BERLIN), ["31 02:30 CEST", "01 02:30 CET"]),
    ],
)
async def test_a_daily_time_fires_once_when_clocks_change_despite_restarts(sim, eve, expected):
    await sim.pass_time(eve.timestamp() - sim.now)
    await sim.call(request("30 2 * * *", time_zone="Europe/Berlin", overlap=api.OVERLAP_ALLOW))
    for step in range(30 * 4):
        await sim.pass_time(900)
        if step < 24:
            await sim.restart()
    assert [f"{each:%d %H:%M %Z}" for each in firings(sim)] == expected


async def test_times_missed_in_an_outage_make_one_task(sim):
    await sim.call(request("* * * * *", overlap=api.OVERLAP_ALLOW))
    sim.now += 3630
    await sim.restart()
    (schedule,) = (await sim.call(api.ListSchedulesRequest())).schedules
    assert len(firings(sim)) == 1
    assert seconds(schedule.next_run_at) == sim.now + 30
    assert (await sim.get(schedule.last_task_id)).spec.labels == {"taskyard/schedule": "job"}


@pytest.mark.parametrize(
    ("overlap", "pending", "processing", "cancelled"),
    [
        (api.OVERLAP_UNSPECIFIED, 0, 1, 0),
        (api.OVERLAP_ALLOW, 0, 3, 0),
        (api.OVERLAP_QUEUE, 2, 1, 0),
        (api.OVERLAP_REPLACE, 0, 1, 2),
    ],
)
async def test_overlap_policies(sim, overlap, pending, processing, cancelled):
    await sim.add_node("a", slots=9)
    await sim.call(request("* * * * *", overlap=overlap))
    for _ in range(3):
        await sim.pass_time(60)
    counts = (await sim.call(fleet.GetStatusRequest())).tasks
    assert counts == fleet.TaskCounts(pending=pending, processing=processing, cancelled=cancelled)


async def test_a_schedule_for_an_unknown_participant_is_refused(sim):
    unknown = request("@daily")
    unknown.schedule.spec.participant_id = "nobody"
    assert "nobody" in (await sim.refusal(unknown)).message


async def test_a_paused_or_deleted_schedule_does_not_fire(sim):
    await sim.call(request("@hourly"))
    await sim.call(api.PauseScheduleRequest(name="job", paused=True))
    await sim.pass_time(7200)
    await sim.call(api.PauseScheduleRequest(name="job", paused=False))
    await sim.call(api.DeleteScheduleRequest(name="job"))
    await sim.pass_time(7200)
    assert not firings(sim)


@pytest.mark.parametrize(
    ("cron", "zone", "expected"),
    [
        ("61 * * * *", "", "bad minute"),
        ("* * *", "", "five fields"),
        ("0 0 31 2 *", "", "Bad cron line"),
        ("* * * * *", "Mars/Olympus", "Unknown time zone"),
        ("* * * * *", "../etc/passwd", "Unknown time zone"),
        ("* * * * *", "__init__/x", "Unknown time zone"),  # It names a Python module.
    ],
)
async def test_a_bad_schedule_is_refused(sim, cron, zone, expected):
    assert expected in (await sim.refusal(request(cron, time_zone=zone))).message
    assert not (await sim.call(api.ListSchedulesRequest())).schedules


async def test_a_schedule_with_no_next_time_pauses_instead_of_stopping_the_leader(sim):
    await sim.call(request("* * * * *"))
    # As after a failover to a machine with other time zones.
    sim.state.documents(timetable.SCHEDULES)["default/job"].time_zone = "Mars/Olympus"
    await sim.pass_time(60)
    await sim.restart()
    refusal = await sim.refusal(api.PauseScheduleRequest(name="job", paused=False))
    (schedule,) = (await sim.call(api.ListSchedulesRequest())).schedules
    assert schedule.paused and len(firings(sim)) == 1
    assert "Unknown time zone" in refusal.message


async def test_large_schedules_come_in_pages_that_fit_and_their_number_is_capped(sim, monkeypatch):
    def large(number):
        schedule = api.Schedule(name=f"job-{number}", cron="@daily", spec=spec(prompt="x" * 250_000))
        return api.CreateScheduleRequest(schedule=schedule)

    monkeypatch.setattr(commands, "MOST_IN_PROJECT", 20)
    for number in range(20):
        await sim.call(large(number))
    assert "at most 20 schedules" in (await sim.refusal(large(20))).message
    first = await sim.call(api.ListSchedulesRequest())
    second = await sim.call(api.ListSchedulesRequest(page_token=first.next_page_token))
    assert first.ByteSize() < MAX_RESPONSE_BYTES and not second.next_page_token
    assert len({each.name for each in (*first.schedules, *second.schedules)}) == 20


async def test_a_schedule_stops_at_the_cap_on_the_backlog(store):
    sim = Simulation(store, max_backlog=2)
    await sim.restart()
    await sim.call(request("* * * * *", overlap=api.OVERLAP_ALLOW))
    for _ in range(4):
        await sim.pass_time(60)
    assert len(firings(sim)) == 2
