"""Changing and running a schedule."""

import re

from tests.support.repos import make_repo


async def test_set_changes_only_what_is_given_and_run_submits_it(team, member, repos):
    repo = make_repo(repos / "nightly")
    flags = [
        "--budget",
        "5usd",
        "--priority",
        "2",
        "--label",
        "a=1",
        "--verify",
        "true",
        "--tz",
        "Asia/Kolkata ",
    ]
    made = member.run("schedule", "create", "nightly", "--cron", "0 3 29 2 *", "-e", "shh", "true", *flags)
    assert "Did you mean 'sh'?" in made.stderr
    assert "'mian'" in member.run("schedule", "set", "nightly", "--repo", str(repo), "--ref", "mian").stderr
    changes = ["-e", "sh", "--priority", "0", "--label", "b=2", "--verify", "fixed", "--unset", "budget"]
    assert not member.run(
        "schedule", "set", "nightly", "echo fixed > README.md", *changes, "--unset", "ref"
    ).stderr

    id = member.run("schedule", "run", "nightly").stdout.strip()
    async with team.client() as client:
        spec = (await client.wait(id)).spec
        assert (spec.repo, spec.ref, spec.priority, spec.verify) == (str(repo), "", 0, ["fixed"])
        assert spec.labels == {"a": "1", "b": "2", "taskyard/schedule": "nightly"} and not spec.HasField(
            "budget"
        )
        shown = member.run("schedule", "get", "nightly").stdout
        assert f"{id[:8]} completed, run by" in shown and "0 3 29 2 * in Asia/Kolkata" in shown
        await client.delete_schedule("nightly")
    assert re.search(r"Node +worker \([0-9a-f]{8}\)\n", member.run("get", id).stdout)
