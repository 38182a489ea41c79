"""What a sandbox sees and writes."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from taskyard import TaskSpec
from taskyard_node.sandbox.bubblewrap.etc import sync_folder
from tests.node.sandbox.support import access_in, as_user, isolation_in, run, script, write
from tests.support.programs import ROOT, need
from tests.support.waiting import PATIENCE


async def visible(isolation, access, paths, **options):
    check = 'for path; do if (: < "$path") 2> /dev/null; then echo "$path"; fi; done'
    ran = await run(isolation, access, ["/bin/sh", "-c", check, "sh", *paths], **options)
    assert (ran.status, ran.err) == (0, "")
    return ran.out.splitlines()


async def test_a_task_sees_and_writes_only_its_own(tmp_path, operator):
    yard = operator / ".local/share/taskyard"
    shared = write(tmp_path / "shared/data").parent
    git_key = write(shared / "deploy_key")
    secrets = [
        write(yard / "secrets/token"),
        write(yard / "state/attempts/other/work/file"),
        write(operator / ".ssh/id_ed25519"),
        write(operator / "notes.txt"),
        write(tmp_path / "elsewhere"),
        git_key,
    ]
    isolation = isolation_in(yard, hidden=[yard, git_key])
    access = access_in(yard / "state/attempts/mine", readable=[shared])
    assert await isolation.problem() is None
    system = ["/etc/shadow", "/etc/ssh/ssh_host_ed25519_key", "/var/run", f"/proc/{os.getpid()}"]
    assert await visible(isolation, access, [*secrets, *system, shared / "data"]) == [str(shared / "data")]

    own = [access.cwd, access.home, access.tmp]
    folders = [*own, access.cwd.parent, shared, operator, tmp_path, "/", "/etc", "/usr"]
    check = 'for path; do if [ -w "$path" ]; then echo "$path"; fi; done; echo kept > file'
    ran = await run(isolation, access, ["sh", "-c", check, "sh", *folders])
    assert ran.out.splitlines() == list(map(str, own))
    assert (access.cwd / "file").read_text() == "kept\n"


async def test_a_task_has_no_privileges_and_its_own_namespaces(sandbox, access):
    spaces = [f"/proc/self/ns/{name}" for name in ("pid", "ipc", "net", "user", "mnt")]
    ran = await run(sandbox, access, f"cat /proc/self/status; readlink {' '.join(spaces)}; id -un")
    for line in ("CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "taskyard"):
        assert line in ran.out.splitlines()
    assert not [space for space in spaces if os.readlink(space) in ran.out]  # noqa: PTH115
    assert await visible(sandbox, access, ["/proc/1/mem"]) == []


@pytest.mark.parametrize("shared_network", [False, True])
async def test_a_task_uses_the_devices_and_proc_but_cannot_change_them(sandbox, access, shared_network):
    need("nsenter")
    # Each gets the mode that it has, so a failure of this test harms nothing.
    check = """for path in /dev/null /dev/zero /dev/urandom /proc/meminfo /proc/tty /proc/tty/drivers; do
        chmod --reference=$path $path && echo $path
        unshare -Urm sh -c "umount $path; mount -o remount,bind,rw $path; chmod --reference=$path $path" &&
            echo nested $path
    done; grep -h ^Cap /proc/1/status /proc/self/status | grep -v '0\\{16\\}'"""
    use = "echo lost > /dev/null && head -c 3 /dev/urandom | wc -c && touch /dev/shm/file && unshare -Ur true"
    ran = await run(sandbox, replace(access, shared_network=shared_network), f"{check}; {use}")
    assert (ran.status, ran.out) == (0, "3\n")


async def test_links_that_a_task_leaves_show_nothing_to_the_next_process(sandbox, access, tmp_path):
    outside = script(tmp_path / "private/tool", "echo ran")
    (access.cwd / "cache").symlink_to(outside.parent)
    assert await visible(sandbox, access, [outside], writable=[access.cwd / "cache"]) == []
    assert await visible(sandbox, access, [outside], env={"PATH": f"{access.cwd}/cache:/usr/bin:/bin"}) == []
    with pytest.raises(Exception, match="No such file"):
        await run(sandbox, access, [access.cwd / "cache/tool"])


async def test_paths_are_the_same_inside_also_through_links_and_when_nested(sandbox, tmp_path):
    (tmp_path / "real folder").mkdir()
    (tmp_path / "link").symlink_to("real folder")
    access = access_in(tmp_path / "link")
    locked = write(tmp_path / "real folder/work/locked/file").parent
    ran = await run(sandbox, replace(access, readable=[locked]), 'touch "$HOME/a" locked/b; cat locked/file')
    assert (ran.out, (access.home / "a").exists(), (locked / "b").exists()) == ("canary", True, False)


async def test_toolchains_in_the_operators_home_work_without_their_credentials(operator, access, monkeypatch):
    script(operator / ".pyenv/versions/3/bin/snake", "echo pyenv")
    script(operator / ".pyenv/libexec/pyenv", f"exec {operator}/.pyenv/versions/3/bin/snake")
    script(operator / ".pyenv/shims/snake", f"exec {operator}/.pyenv/libexec/pyenv")
    script(operator / ".rustup/toolchains/stable/bin/crate", "echo rustup")
    script(operator / ".cargo/bin/crate", 'mkdir "$RUSTUP_HOME/tmp" && "$RUSTUP_HOME"/toolchains/*/bin/crate')
    nvm = operator / ".nvm/versions/node/v22"
    write(nvm / "lib/node_modules/dep/word", "nvm\n")
    script(nvm / "lib/node_modules/tool/cli.sh", 'cat "$(dirname "$(realpath "$0")")/../dep/word"')
    (nvm / "bin").mkdir()
    (nvm / "bin/packaged").symlink_to("../lib/node_modules/tool/cli.sh")
    write(operator / "conda/conda-meta/history")
    write(operator / "conda/share/word", "conda\n")
    script(operator / "conda/bin/boa", f"cat {operator}/conda/share/word")
    script(operator / ".local/bin/mine", "echo local")
    venv = operator / ".local/share/pipx/venvs/app"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")) / "app.py", "import ssl; print('venv')")
    write(venv / "bin/app", f"#!{venv}/bin/python\nimport app", 0o755)
    (operator / ".local/bin/app").symlink_to(venv / "bin/app")
    names = [
        ".cargo/credentials.toml",
        ".npmrc",
        "conda/.condarc",
        ".local/share/keyrings/login",
        ".local/bin/.env",
    ]
    credentials = [write(nvm / "etc/npmrc"), *(write(operator / name) for name in names)]
    folders = [".pyenv/shims", ".cargo/bin", nvm / "bin", "conda/bin", ".local/bin", "."]
    monkeypatch.setenv("PATH", ":".join([*(str(operator / each) for each in folders), os.environ["PATH"]]))

    isolation = isolation_in(access.tmp.parent)
    ran = await run(isolation, access, "snake; crate; packaged; boa; mine; app")
    assert (ran.out.split(), ran.err) == (["pyenv", "rustup", "nvm", "conda", "local", "venv"], "")
    assert await visible(isolation, access, credentials) == []


async def test_the_program_runs_wherever_it_is_installed(sandbox, access, tmp_path):
    neighbour = write(tmp_path / "downloads/private.txt")
    program = write(neighbour.with_name("agent"), f"#!{sys.executable}\nimport psutil; print('ran')", 0o755)
    assert (await run(sandbox, access, [program])).out == "ran\n"
    assert (await run(sandbox, access, [script(program, f"test -e {neighbour}")])).status == 1
    script(access.cwd / "local.sh", "echo local")
    assert (await run(sandbox, access, ["./local.sh"])).out == "local\n"


async def test_a_file_left_out_of_etc_can_be_asked_for(tmp_path, access):
    isolation = isolation_in(tmp_path)
    asked = Path("/etc/environment")
    if not asked.exists():
        pytest.skip("this machine has no /etc/environment")
    assert await visible(isolation, access, [asked]) == []
    assert len(await visible(isolation, access, [asked, "/etc/passwd"], readable=[asked])) == 2
    assert (await run(isolation, access, "test -w /etc", readable=[asked])).status == 1


def test_the_copy_of_etc_holds_only_what_is_public_and_follows_changes(tmp_path):
    etc, copy = tmp_path / "etc", tmp_path / "copy"
    hosts, turns_private = write(etc / "hosts", "old"), write(etc / "app/config")
    write(etc / "shadow", mode=0o640)
    write(etc / "private/key").parent.chmod(0o710)
    write(etc / "mounted/..2027/token")
    (etc / "mounted/..data").symlink_to("..2027")
    (etc / "localtime").symlink_to("/usr/share/zoneinfo/UTC")
    hidden = {str(write(etc / "named"))}
    for folder in (etc, etc / "app"):
        folder.chmod(0o755)

    def copied():
        sync_folder(str(etc), str(copy), hidden)
        return sorted(str(path.relative_to(copy)) for path in copy.rglob("*"))

    assert copied() == ["app", "app/config", "hosts", "localtime"]
    turns_private.chmod(0o600)
    hosts.write_text("newer")
    assert copied() == ["app", "hosts", "localtime"]
    assert (copy / "hosts").read_text() == "newer"


async def test_a_missing_or_blocked_bubblewrap_is_explained(tmp_path, monkeypatch):
    isolation = isolation_in(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "apt install bubblewrap" in await isolation.problem()
    script(tmp_path / "bin/bwrap", "echo 'bwrap: No permissions to create new namespace' >&2; exit 1")
    problem = await isolation.problem()
    assert "No permissions to create new namespace" in problem
    assert "user namespaces" in problem


def test_the_sandbox_works_for_an_ordinary_user_too(common_folder):
    chosen = "only_its_own or no_privileges or listed_loopback or (sandbox and (pause or survives))"
    pytest_ = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/node/sandbox",
        "-k",
        chosen,
    ]
    ran = subprocess.run(
        as_user(61001, 61001, *pytest_, f"--basetemp={common_folder}/tests"),
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], "HOME": str(common_folder), "CI": "1"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


async def test_a_real_node_hides_its_token_config_and_state_from_a_task(tenant, client):
    need("bwrap"), need("curl")
    node = tenant.start_node('executors.shell = { kind = "cmd", argv = ["sh"] }')
    state = Path(node.env["TASKYARD_NODE_STATE_DIR"])
    private = [tenant.yard.home / "secrets/token", Path(node.env["TASKYARD_NODE_CONFIG"]), state / "id"]
    assert all(path.exists() for path in private)
    look = f"ls {' '.join(map(str, private))}; env | grep TOKEN; curl -s {tenant.yard.http_address}; echo $?"
    task = await client.wait((await client.submit(TaskSpec(executor="shell", prompt=look))).id, PATIENCE)
    assert task.result.output.strip() == "7"


def test_private_files_under_usr_are_covered_but_not_a_tool_or_what_was_given(tmp_path):
    rights = ["--cap-add", "ALL"] * (not os.getuid())
    own_sources = [need("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/usr/src", *rights]
    node = [sys.executable, "-m", "tests.node.sandbox.private_usr_node", tmp_path]
    assert (
        subprocess.check_output([*own_sources, *node], cwd=ROOT, text=True)
        == "tool\nflat\ngiven\npublic\nca\npackage\ncompiled\n"
    )
