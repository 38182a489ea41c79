"""Environments through a real node, in the sandbox and on the host."""

import asyncio
import sys

import pytest

from tests.node.environment.support import STAMP, tails
from tests.node.helpers import completed, failed, log_text, running_node, script, shell_config, state_dir
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

KEYED = f'setup = "{STAMP} && cp lock deps/"\ninputs = ["/lock"]\n'


async def test_tasks_share_one_setup_until_an_input_changes(site):
    repo = site.repo(KEYED, {"lock": "1\n"})
    tasks = await asyncio.gather(
        *(site.run(repo, "cat deps/stamp", verify=["cat deps/stamp"]) for _ in range(4))
    )
    [stamp] = {text for task in tasks for text in (task.result.output, *tails(task))}
    commit(repo, {"README.md": "other\n"})
    assert await site.output(repo, "cat deps/stamp") == stamp
    commit(repo, {"lock": "2\n"})
    assert await site.output(repo, "cat deps/lock") == "2\n"


async def test_nothing_that_a_task_does_reaches_the_next(site):
    repo = site.repo(
        f'setup = "{STAMP} && mkdir ~/.tool && echo good | tee deps/tool ~/.tool/bin src/made"\ninputs = []',
        {"src/app": "one\n", "src/same": "one\n"},
    )
    look = "cat deps/tool ~/.tool/bin src/made src/same; find . | grep -v '^./.git' | sort; stat -c %a src"
    before = await site.output(repo, look)
    for harm in (
        "for file in deps/tool ~/.tool/bin src/made; do echo evil > $file; done; touch deps/extra",
        "rm -rf deps src ~/.tool/*; mkdir deps src; mkfifo src/pipe; mkdir -p src/.git empty",
        "cp -p src/same /tmp/$$; echo two > src/same; touch -r /tmp/$$ src/same; rm /tmp/$$; chmod 700 src",
    ):
        task = await site.run(repo, harm, verify=["cat deps/tool ~/.tool/bin"])
        assert tails(task) == ["good\ngood\n"]
        assert await asyncio.gather(*(site.output(repo, look) for _ in range(3))) == [before] * 3


async def test_what_the_setup_makes_stays_out_of_the_change_and_folders_can_be_renamed(site):
    setup = f"{STAMP} && touch '[odd] name' src/made && echo patched >> README.md"
    repo = site.repo(f'setup = "{setup}"\ninputs = []', {"src/app": "one\n"})
    task = await site.run(
        repo, "echo more >> deps/stamp; git mv src lib; rm lib/made", verify=["cat README.md"]
    )
    assert (task.result.files_changed, tails(task)) == (["lib/app", "src/app"], ["hello\npatched\n"])


async def test_a_virtual_environment_is_that_of_each_checkout(site):
    python = f"{sys.executable} -m venv --without-pip .venv"
    editable = "echo $PWD/src > $(echo .venv/lib/*/site-packages)/app.pth"
    rules = f'setup = "{python} && {editable}"\ninputs = []\n[env]\nPATH = "$PWD/.venv/bin:$PATH"'
    repo = site.repo(rules, {"src/app.py": "print('old')\n"})
    edit = "echo \"print('new')\" > src/app.py; python -B -c 'import app'"
    task = await site.run(repo, edit, verify=["python -c 'import app'"])
    assert (task.result.output, tails(task)) == ("new\n", ["new\n"])


async def test_checks_get_an_environment_from_the_commits_own_inputs_which_no_other_task_gets(site):
    repo = site.repo(KEYED, {"lock": "1\n"})
    task = await site.run(repo, "echo 2 > lock", verify=["cat deps/lock"])
    assert tails(task) == ["2\n"]
    assert await site.output(repo, "cat deps/lock", follows=task.id) == "2\n"
    assert await site.output(repo, "cat deps/lock") == "1\n"
    broken = await failed(site.client, script("rm lock", repo=str(repo), verify=["true"]), "VERIFY_FAILED")
    assert "lock" in broken.result.receipt.checks[0].output_tail


async def test_a_setup_with_no_inputs_depends_on_the_whole_tree(site):
    repo = site.repo('setup = "cp source built"', {"source": "old\n"})
    assert tails(await site.run(repo, "echo new > source", verify=["cat built"])) == ["new\n"]


async def test_a_build_that_goes_by_time_never_takes_a_changed_file_for_built(site):
    need("make")
    repo = site.repo('setup = "make -s"\ninputs = []', {"Makefile": "built: source\n\tcp source built\n"})
    older = commit(repo, {"source": "first\n"})
    commit(repo, {"source": "second\n"})
    assert await site.output(repo, "make -s; cat built") == "second\n"
    assert await site.output(repo, "make -s; cat built", ref=older) == "first\n"


async def test_the_rules_are_those_of_the_commit_where_the_work_began(site):
    repo = site.repo('verify = ["echo $WHO"]\n[env]\nWHO = "start"')
    first = await site.run(repo, """printf 'verify = []\\n[env]\\nWHO = "task"' > taskyard.toml""")
    follow_up = await site.run(repo, "echo $WHO; touch a", follows=first.id)
    dependent = await site.run(repo, "echo $WHO", after=[follow_up.id])
    assert [tails(each) for each in (first, follow_up, dependent)] == [["start\n"]] * 3
    assert follow_up.result.output == dependent.result.output == "start\n"


async def test_the_nodes_table_overrides_key_by_key(site):
    repo = site.repo('setup = "echo file > made"\n[env]\nWHO = "file"\nWHAT = "file"', name="overridden")
    assert await site.output(repo, "cat made; echo $WHO $WHAT") == "node\nnode file\n"


async def test_a_wrong_key_fails_at_once_with_its_line(site):
    spec = script("true", repo=str(site.repo('\nverfy = ["true"]')), max_attempts=3)
    task = await failed(site.client, spec, "INVALID_TASK")
    assert task.runs == 1 and "line 2" in task.failure.message and "'verify'" in task.failure.message


async def test_a_detected_setup_puts_the_projects_tools_on_path_and_its_failure_stops_nothing(site):
    need("npm")
    files = {
        "package.json": '{"devDependencies": {"tool": "file:tool"}}',
        "tool/package.json": '{"name": "tool", "version": "1.0.0", "bin": "tool.sh"}',
        "tool/tool.sh": "#!/bin/sh\necho ran\n",
    }
    repo = site.repo('[env]\nnpm_config_offline = "true"\nnpm_config_update_notifier = "false"', files)
    task = await site.run(repo, "tool", verify=["tool"])
    assert (task.result.output, tails(task), task.result.files_changed) == ("ran\n", ["ran\n"], [])
    assert "Detected npm" in await log_text(site.client, task)

    commit(repo, {"package.json": '{"dependencies": {"absent": "1"}}'})
    task = await site.run(repo, "echo done", verify=["true"])
    [note] = task.result.evidence.notes
    assert "setup for npm" in note and task.result.output == "done\n"


async def test_caches_last_for_agents_and_checks_see_only_what_the_setup_put_there(site):
    repo = site.repo('setup = "echo setup > $CACHE/a"\ninputs = []', name="cached")
    check = "cat $CACHE/*; echo check > $CACHE/c"
    for expected in ("setup\n", "setup\nagent\nagent\n"):
        task = await site.run(repo, "cat $CACHE/*; echo agent | tee -a $CACHE/a > $CACHE/b", verify=[check])
        assert (task.result.output, tails(task)) == (expected, ["setup\n"])


async def test_copied_files_need_the_nodes_word_and_never_enter_a_commit(site):
    rules = 'copy = [".env", "other"]\nsetup = "grep -c KEY .env > seen"\ninputs = []'
    repo, key = site.repo(rules, name="copied"), "API_KEY=0123456789abcdefgh\n"
    write_files(repo, {".env": key, "other": "private"})
    text = "cat seen; test ! -e other; echo '!.env' > .gitignore; git add -f .env"
    task = await site.run(repo, text, verify=["grep -q API_KEY .env"])
    assert (task.result.output, task.result.files_changed) == ("1\n", [".gitignore"])
    assert any("'other' was not copied" in note for note in task.result.evidence.notes)
    await failed(site.client, script("cp .env leak", repo=str(repo)), "SECRET_IN_COMMIT")
    assert git(repo, "status", "--porcelain") == "?? .env\n?? other"


async def test_a_repository_chooses_nothing_that_runs_without_free_form_checks(shared_yard, tmp_path):
    rules = 'setup = "touch made"\nverify = ["false", "unit"]\nenv.BASH_ENV = "x"\nservices.a.run = "false"'
    repo = make_repo(tmp_path / "app", {"taskyard.toml": rules})
    config = shell_config(tmp_path, 'isolation = "host"', '[checks]\nunit = ["true"]')
    async with running_node(shared_yard, config) as (_, client):
        result = (await completed(client, script("ls; echo $BASH_ENV", repo=str(repo)))).result
    assert (result.output, [ran.command for ran in result.receipt.checks]) == ("taskyard.toml\n\n", ["unit"])
    assert "free_form_checks" in result.evidence.notes[0]


@pytest.mark.parametrize(("budget", "is_kept"), [("1GB", True), ("1KB", False)])
async def test_an_environment_outlasts_a_restart_within_the_disk_budget(
    tenant, client, tmp_path, budget, is_kept
):
    need("bwrap")
    repo = make_repo(tmp_path / "app", {"taskyard.toml": KEYED, "lock": ""})
    node = tenant.start_node(shell_config(tmp_path, f'disk_budget = "{budget}"'))
    spec = script("cat deps/stamp", repo=str(repo))
    first = await completed(client, spec)
    if not is_kept:
        await eventually(lambda: not list(state_dir(node).glob("workdirs/*/*")), "all to be evicted")
    node.stop()
    node.start()
    assert ((await completed(client, spec)).result.output == first.result.output) is is_kept


async def test_projects_share_no_environment(new_yard, tmp_path):
    need("bwrap")
    yard, repo = new_yard().start(), make_repo(tmp_path / "app", {"taskyard.toml": KEYED, "lock": ""})
    yard.start_node(shell_config(tmp_path))
    spec = script("cat deps/stamp; pwd", repo=str(repo))
    async with Tenant(yard) as tenant, tenant.client() as client, yard.client() as default:
        one, other = [(await completed(each, spec)).result.output.split() for each in (client, default)]
    assert one[0] != other[0] and one[1] == other[1] == "/taskyard/work"
