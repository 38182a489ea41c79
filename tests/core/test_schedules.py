from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from taskyard.times import seconds
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.event_pb2 import EVENT_TYPE_CREATED
from tests.core.simulation import spec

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
    ],
)
async def test_a_bad_schedule_is_refused(sim, cron, zone, expected):
    assert expected in (await sim.refusal(request(cron, time_zone=zone))).message
    assert not (await sim.call(api.ListSchedulesRequest())).schedules
