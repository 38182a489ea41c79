"""What a reused environment or checkout must not change about a task's outcome."""

import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

from taskyard_node.storage.disk import Disk
from tests.node.environment.support import tails
from tests.node.helpers import failed, script
from tests.support.programs import need
from tests.support.repos import commit, git, make_repo, write_files


async def test_folders_that_a_task_swaps_are_put_back(site):
    setup = "mkdir -p src/deps/a src/deps/b && echo a > src/deps/a/main && echo b > src/deps/b/main"
    repo = site.repo(f'setup = "{setup}"\ninputs = []', {"src/app": ""})
    look = "cat src/deps/a/main src/deps/b/main"
    await site.run(repo, "rm -r src/deps/a; mv src/deps/b src/deps/a")
    for _ in range(2):
        task = await site.run(repo, look, verify=[look])
        assert [task.result.output, *tails(task)] == ["a\nb\n"] * 2


async def test_a_checkpoint_does_not_become_part_of_the_environment(site):
    repo = site.repo('setup = "echo good > src/made"\ninputs = []', {"src/app": ""})
    await site.run(repo, "true", verify=["true"])
    text = "if [ $TASKYARD_ATTEMPT = 1 ]; then echo '!made' > .gitignore; echo evil > src/made; exit 1; fi"
    await site.run(repo, text, max_attempts=2)
    for _ in range(2):
        task = await site.run(repo, "cat src/made", verify=["cat src/made"])
        assert [task.result.output, *tails(task)] == ["good\n"] * 2


async def test_what_a_commit_displaced_is_there_for_the_next_task(site):
    repo = site.repo('setup = "echo good > src/made"\ninputs = []', {"src/app": ""})
    await site.run(repo, "mkdir lib; mv src/app lib; rm -r src; ln -s lib src", verify=["true"])
    for _ in range(2):
        assert tails(await site.run(repo, "cat src/made", verify=["cat src/made"])) == ["good\n"]


async def test_an_input_that_is_a_link_stands_for_its_target(site):
    repo = site.repo('setup = "cat lock > installed"\ninputs = ["/lock"]', {"locks/linux": "1\n"})
    (repo / "lock").symlink_to("locks/linux")
    commit(repo, {})
    assert tails(await site.run(repo, "echo 2 > locks/linux", verify=["cat installed"])) == ["2\n"]


async def test_an_input_in_a_submodule_follows_its_commit(site):
    repo = site.repo('setup = "cat lib/lock > installed"\ninputs = ["/lib/lock"]')
    library = make_repo(f"{repo}-lib", {"lock": "1\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(repo, {})
    assert await site.output(repo, "cat installed") == "1\n"
    commit(repo / "lib", {"lock": "2\n"})
    commit(repo, {})
    assert await site.output(repo, "cat installed") == "2\n"


async def test_files_in_an_empty_folder_of_a_repeated_setup_are_the_tasks(site):
    repo = site.repo('setup = "mkdir -p reports"\ninputs = ["/lock"]', {"lock": "1\n"})
    first = await site.run(repo, "echo 2 > lock")
    task = await site.run(repo, "echo work > reports/new", follows=first.id)
    assert task.result.files_changed == ["reports/new"]


async def test_a_tasks_file_beside_a_setups_is_committed_or_named(site):
    repo = site.repo('setup = "mkdir -p gen && touch gen/made"\ninputs = []')
    result = (await site.run(repo, "echo work > gen/mine")).result
    assert "gen/mine" in " ".join([*result.files_changed, *result.evidence.notes])


async def test_a_service_starts_anew_after_a_check_has_edited_a_file(site):
    run = "mkdir $TMPDIR/db && touch $TMPDIR/db/up && sleep 600"
    rules = f'[services.db]\nrun = "{run}"\nready = "rm $TMPDIR/db/up"'
    task = await site.run(site.repo(rules), "true", verify=["echo formatted > README.md", "cat README.md"])
    assert tails(task) == ["", "hello\n"]


async def test_another_program_on_a_services_port_passes_no_check(site):
    class Other(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever).start()
        try:
            get = f"{need('curl')} -fs http://127.0.0.1:{other.server_port}"
            run = f"{sys.executable} -m http.server --bind 127.0.0.1 {other.server_port}"
            repo = site.repo(f'[services.web]\nrun = "{run}"\nready = "{get}"')
            spec = script("rm README.md", repo=str(repo), verify=[f"{get}/README.md"])
            await failed(site.client, spec, "VERIFY_FAILED" if site.mode == "sandbox" else "SETUP_FAILED")
        finally:
            other.shutdown()


async def test_a_check_may_leave_a_read_only_folder_of_artifacts(site):
    check = "cd $TASKYARD_ARTIFACTS && mkdir out && echo a > out/report && chmod a-w out"
    task = await site.run(site.repo(""), "true", verify=[check])
    assert "out/report" in [each.name async for each in site.client.artifacts(task.id)]


async def test_what_taskyard_env_is_using_is_not_evicted(tmp_path):
    write_files(folder := tmp_path / "environments/key", {"tool": "text"})
    node, command = Disk(tmp_path, budget=0), Disk(tmp_path)
    with command.using(folder):
        await node.trim()
        assert folder.exists()
    await node.trim()
    assert not folder.exists()
