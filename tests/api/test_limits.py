"""What docs/limits.md allows is accepted, and the next step is refused plainly."""

from taskyard import TaskyardError
from tests.support.calls import echo


async def test_a_rate_limited_submission_is_refused_and_not_in_doubt(new_yard):
    yard = new_yard(rate_limit=5).start()
    stored, reasons = 0, []
    async with yard.client(project="default", retry_for=0) as client:
        while len(reasons) < 3:
            try:
                await client.submit(echo())
                stored += 1
            except TaskyardError as error:
                reasons.append(error.reason)
    assert set(reasons) == {"RATE_LIMITED"}
    async with yard.client() as client:
        assert (await client.status()).tasks.pending == stored
        for _ in range(15):
            await client.submit(echo())
        assert (await client.status()).tasks.pending == stored + 15
