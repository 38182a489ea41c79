"""The commands of docs/tutorial.md after the install, run with the real Codex and a scripted model."""

import os
import re
import shlex
from pathlib import Path

from tests.cli.shell import Shell
from tests.support.agents import API_KEY
from tests.support.model_server import say, shell
from tests.support.programs import ROOT, need
from tests.support.repos import commit, git, make_repo, write_files

FIRST, FOLLOW_UP = "c17c9c42", "766438e9"
CODEX_CONFIG = """
model = "scripted"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
"""


def commands():
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    _install, *blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    return "".join(blocks).splitlines()


def test_the_tutorial_ends_with_both_changes_merged(tmp_path, model):
    need("bwrap")
    # The project brings a pytest of its own, so that its setup downloads nothing.
    rules = 'setup = false\nenv.PATH = "$PWD/bin:$PATH"\n'
    files = {"taskyard.toml": rules, "bin/pytest": "#!/bin/sh\nsh -e tests/all.sh\n", "tests/all.sh": ""}
    repo = make_repo(tmp_path / "my-project", files)
    (repo / "bin/pytest").chmod(0o755)
    commit(repo, {})
    write_files(tmp_path, {".codex/config.toml": CODEX_CONFIG.format(url=model.url)})
    model.on("Add a test for one", shell("echo 'test -z \"\"' >> tests/all.sh"), say("Add a test."))
    model.on("Say in a comment", shell("echo '# It may be empty.' >> tests/all.sh"), say("Explain it."))
    env = {
        "HOME": str(tmp_path),
        "TASKYARD_HOME": str(tmp_path / "home"),
        "PATH": os.pathsep.join([str(Path(need("codex")).parent), os.environ["PATH"]]),
        "OPENAI_API_KEY": API_KEY,
        "TASKYARD_NODE_ALLOW_HOSTS": model.url.removeprefix("http://"),
    }

    ids, printed = {}, {}
    with Shell(repo, env) as user:
        for line in commands():
            program, *arguments = (ids.get(word, word) for word in shlex.split(line))
            if program == "git":
                printed["git"] = git(repo, *arguments)
            elif arguments == ["up", "&"]:
                user.up().wait_for('"ready"')
            else:
                # Before `up`, the doctor finds no connection.
                done = user.run(*arguments, status=1 if arguments == ["doctor"] else 0)
                printed[arguments[0]] = output = done.stdout + done.stderr
                if arguments[0] == "run":
                    ids[FIRST] = re.search(r"Task (\w{8}) completed", output)[1]
                elif arguments[0] == "amend":
                    ids[FOLLOW_UP] = re.search(r"Started the follow-up (\w{8})", output)[1]

    assert re.search(r"^ok +isolation.*^ok +executor codex", printed["doctor"], re.DOTALL | re.MULTILINE)
    assert "passed  pytest -q" in printed["env"]
    assert "1 check passed, verified" in printed["run"]
    assert '+test -z ""\n+# It may be empty.' in printed["diff"]
    assert printed["git"].count("Assisted-by: codex") == 2
    assert (repo / "tests/all.sh").read_text() == 'test -z ""\n# It may be empty.\n'
    assert "/panel#code=" in printed["console"]
