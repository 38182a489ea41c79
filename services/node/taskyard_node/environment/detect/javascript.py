"""npm, pnpm, Yarn and Bun."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from taskyard_node.environment.detect import lifecycle
from taskyard_node.environment.detect.project import TOOLS_PATH, Project, either, in_work, operands
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree, matching
from taskyard_node.environment.detect.values import Table, get, items, string, strings, table
from taskyard_node.environment.source.paths import ancestry, inside, join, under
from taskyard_node.environment.source.patterns import exactly

_LOCKS = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_SETTINGS = {
    "pnpm": ("pnpm-workspace.yaml", ".pnpmfile.cjs", ".pnpmfile.mjs"),
    "yarn": (".yarnrc.yml", ".yarnrc"),
    "bun": ("bunfig.toml",),
    "npm": (),
}
_ALL_LOCKS = [name for names in _LOCKS.values() for name in names]
_NODE_VERSIONS = (".nvmrc", ".node-version")
MANIFESTS = [
    "package.json",
    "binding.gyp",
    ".npmrc",
    *_ALL_LOCKS,
    *_NODE_VERSIONS,
    *(name for names in _SETTINGS.values() for name in names),
]

_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "resolutions", "overrides")
_SWITCHES = re.findall(
    r"\S+",
    """--frozen-lockfile --no-frozen-lockfile --pure-lockfile --no-lockfile --immutable --immutable-cache
    --no-package-lock --no-save --no-audit --no-fund --audit --fund --no-progress --progress --silent --quiet
    --prefer-offline --offline --legacy-peer-deps --force --ignore-scripts --foreground-scripts
    --ignore-engines --non-interactive --production --prod --no-optional --workspaces --recursive -r
    --include-workspace-root -g --global
    --check-files --check-cache --inline-builds --shamefully-hoist --strict-peer-dependencies""",
)
_OPTIONS = ("--include", "--omit", "--registry", "--loglevel", "--network-timeout", "--filter", "--workspace")


def projects(tree: Tree) -> list[Project]:
    found: list[Project] = []
    members: set[str] = set()
    for folder in tree.candidates("package.json"):
        if folder in members:
            continue
        locked = tree.has(folder, *_ALL_LOCKS)
        own = _members(tree, folder)
        if not locked and not own:
            package = tree.json(folder, "package.json")
            nested = any(under(folder, each.folder) for each in found)
            needs = table(package, "dependencies") or table(package, "devDependencies")
            # Such a file often only marks a module's type or entry point.
            if folder and not (needs and (not nested or table(package, "scripts"))):
                continue
        members.update(own)
        found.append(_project(tree, folder, _manager(tree, folder)))
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    manager, *rest = (
        part for word in words for part in re.split(r"(?<=^--prefix)=|(?<=^--[cd][wi][dr])=", word)
    )
    if manager == "corepack" and rest[:1] == ["enable"]:
        return Project(folder, manager)
    if manager not in _LOCKS:
        return None
    for flag in ("--prefix", "--cwd", "--dir", "-C"):
        if flag in rest[:-1]:
            at = rest.index(flag)
            folder, rest = join(folder, rest[at + 1]), rest[:at] + rest[at + 2 :]
    left = operands(rest, _SWITCHES, _OPTIONS)
    if left == [] and manager == "yarn":
        left = ["install"]
    if not left or left[0] not in ("ci", "clean-install", "install", "i") or not inside(folder):
        return None
    if not all(re.fullmatch(r"(@[\w.-]+/)?\w[\w-]*(@[\w.^~-]+)?", name) for name in left[1:]):
        return None
    if "-g" in rest or "--global" in rest:
        return Project(folder, manager, tools=["node"]) if left[1:] else None
    root = next((above for above in ancestry(folder)[1:] if folder in _members(tree, above)), folder)
    project = _project(tree, root, manager)
    if "--ignore-scripts" in rest:
        project.rebuild = []
    return project if tree.has(root, "package.json") else None


def _manager(tree: Tree, folder: str) -> str:
    if (declared := _declared(tree, folder)[0]) in _LOCKS:
        return declared
    signs = [*_LOCKS.items(), *((name, files[:1]) for name, files in _SETTINGS.items())]
    return next((name for name, files in signs if tree.has(folder, *files)), "npm")


def _declared(tree: Tree, folder: str) -> tuple[str, str]:
    """The manager and version that package.json asks for."""
    package = tree.json(folder, "package.json")
    name, _, version = string(package, "packageManager").partition("@")
    if not name and (engines := items(package, "devEngines", "packageManager")):
        name, version = string(engines[0], "name"), string(engines[0], "version")
    # Anything else is a URL, which is not the operator's registry.
    exact = re.match(r"\d+\.\d+\.\d+(-[\w.]+)?|(?<![\w.])[\^~]?\d+", version)
    return name, exact[0].lstrip("^~") if exact else ""


def _yaml(tree: Tree, folder: str, name: str) -> Table:
    def parse(text: str) -> Any:
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:
            return None

    return tree.parsed(folder, name, parse)


def _globs(tree: Tree, folder: str) -> list[str]:
    package = tree.json(folder, "package.json")
    return (
        strings(_yaml(tree, folder, "pnpm-workspace.yaml"), "packages")
        or strings(package, "workspaces")
        or strings(package, "workspaces", "packages")
    )


def _members(tree: Tree, folder: str) -> list[str]:
    if not (globs := _globs(tree, folder)):
        return []
    found = matching(tree.holding("package.json"), folder, globs)
    return [each for each in found if "node_modules" not in each.split("/")]


def _project(tree: Tree, folder: str, manager: str) -> Project:
    lock = next((name for name in _LOCKS[manager] if tree.has(folder, name)), "")
    project = Project(
        folder,
        manager,
        lock or "package.json",
        inputs=[
            *tree.inputs(folder, "package.json", lock or _LOCKS[manager][0], ".npmrc"),
            *tree.present(folder, *_LOCKS[manager]),
            *tree.inherited(folder, ".npmrc", *_SETTINGS[manager], *_NODE_VERSIONS, *VERSION_FILES),
        ],
        portable=["node_modules"],
        path=[in_work(folder, "node_modules/.bin")],
        # Husky would point the clone's git hooks at the project's.
        env={"HUSKY": "0"},
        tools=["node"],
    )
    declared, version = _declared(tree, folder)
    version = version if declared == manager else ""
    berry = manager == "yarn" and _is_berry(tree, folder, version)
    if manager == "npm":
        project.steps = [f"npm {'ci' if lock else 'install --no-package-lock'} --no-audit --no-fund"]
    elif manager == "pnpm":
        _pnpm(tree, project, version, lock)
    elif berry:
        _berry(tree, project, version, lock)
    elif manager == "yarn":
        _bootstrap(project, "yarn", version or "1")
        project.steps = [f"yarn install --non-interactive --{'frozen' if lock else 'no'}-lockfile"]
    else:
        _bootstrap(project, "bun", version)
        project.steps = [f"bun install {'--frozen-lockfile' if lock else '--no-save'}"]
    _local_packages(tree, project, berry)
    test = string(tree.json(folder, "package.json"), "scripts", "test")
    if test and "no test specified" not in test:
        project.checks = ["bun run test" if manager == "bun" else f"{manager} test"]
    elif manager == "bun":
        project.checks = ["bun test"]
    return project


def _bootstrap(project: Project, package: str, version: str, default: str = "") -> None:
    """`version` is demanded even of a manager that is there. `default` is for when there is none."""
    name = project.manager
    there = f"command -v {name} >/dev/null"
    if version:
        wanted = f"-qxF {version}" if "." in version else f"-q '^{version}\\.'"
        there = f"{name} --version 2>/dev/null | grep {wanted}"
    spec = "@".join(filter(None, [package, version or default]))
    project.bootstrap = either(there, f"npm install --global --force --prefix ~/.local {shlex.quote(spec)}")
    project.path.append(TOOLS_PATH)
    project.tools.append(name)


def _pnpm(tree: Tree, project: Project, version: str, lock: str) -> None:
    if (
        lock
        and not version
        and (form := re.match(r"lockfileVersion: '?(\d)\.", tree.text(project.folder, lock)))
    ):
        version = {"5": "7", "6": "8"}.get(form[1], "")
    # Later ones fail on a dependency whose build script nobody has approved.
    _bootstrap(project, "pnpm", version, "10")
    project.steps = [f"pnpm install --{'frozen' if lock else 'no'}-lockfile"]
    # Its store would go into the checkout when HOME is on another mount. From 11 it reads pnpm_config_*.
    store = "{home}/.local/share/pnpm/store"
    project.env |= {"npm_config_store_dir": store, "pnpm_config_store_dir": store}
    project.env["pnpm_config_verify_deps_before_run"] = "false"


def _is_berry(tree: Tree, folder: str, version: str) -> bool:
    if version:
        return version.split(".")[0] not in ("0", "1")
    return tree.has(folder, ".yarnrc.yml") or "\n__metadata:" in tree.text(folder, "yarn.lock")[:1000]


def _berry(tree: Tree, project: Project, version: str, lock: str) -> None:
    folder = project.folder
    if release := string(_yaml(tree, folder, ".yarnrc.yml"), "yarnPath"):
        # Any Yarn hands over to the one in the repository.
        _bootstrap(project, "yarn", "", "1")
        project.inputs += tree.inputs(folder, release)
    else:
        form = re.search(r"\n__metadata:\s+version: (\d+)", tree.text(folder, "yarn.lock")[:1000])
        _bootstrap(project, "@yarnpkg/cli-dist", version or ("3" if form and int(form[1]) < 7 else "4"))
    project.steps = [
        # It does not read npm's settings.
        either(
            "grep -qs npmRegistryServer .yarnrc.yml ~/.yarnrc.yml",
            '[ "$YARN_NPM_REGISTRY_SERVER" ]',
            'export YARN_NPM_REGISTRY_SERVER="$(npm config get registry)"',
        ),
        # It runs no script without a lock file, so one that it writes has to stay.
        f"yarn install --{'' if lock else 'no-'}immutable",
    ]
    project.inputs += tree.inputs(folder, ".yarn/patches", ".yarn/plugins")
    project.portable += [exactly(join(folder, name)) for name in (".yarn", "yarn.lock")] + [".pnp.*"]
    project.env["YARN_ENABLE_TELEMETRY"] = "0"


def _local_packages(tree: Tree, project: Project, berry: bool) -> None:
    """Adds what the install takes from the repository: workspaces, folders, archives and patches."""
    root = project.folder
    workspace = _yaml(tree, root, "pnpm-workspace.yaml")
    settings = {**table(tree.json(root, "package.json"), "pnpm"), **workspace}
    npmrc = tree.text(root, ".npmrc")
    links = project.manager == "npm" and not re.search(r"(?m)^install-links\s*=\s*true", npmrc)
    packages = [root, *_members(tree, root)]
    # Globs also cover the members that are added after the recipe is saved.
    globs = [join(root, each) for each in _globs(tree, root) if re.fullmatch(r"[\w./@*-]+", each)]
    globs = [glob for glob in globs if glob and inside(glob)]
    covered = set(matching(packages, "", globs))
    project.inputs += [f"/{glob}/package.json" for glob in globs]
    injected = settings.get("injectWorkspacePackages") or re.search(
        r"(?m)^inject-workspace-\S+ *= *true", npmrc
    )

    for folder in packages:
        package = tree.json(folder, "package.json")
        project.inputs += tree.inputs(folder, "package.json")[folder in covered :]
        project.inputs += tree.present(folder, ".npmrc")
        sources = [package, settings] if folder == root else [package]
        specs = {n: string(v) for each in sources for key in _SECTIONS for n, v in table(each, key).items()}
        for spec in specs.values():
            if patch := re.match(r"patch:[^#]*#(~/)?([^:&]+)", spec):
                project.inputs += tree.inputs(root if patch[1] else folder, patch[2])
            if not (local := re.fullmatch(r"(?:(file|link|portal):|(?=\.\.?(?:/|$)))(.+)", spec)):
                continue
            path = join(folder, local[2])
            if path.endswith((".tgz", ".tar.gz", ".tar")) or not (links or local[1] in ("link", "portal")):
                project.inputs += tree.inputs(folder, local[2])
            elif inside(path) and path not in packages:
                packages.append(path)
        patches = (string(v) for each in sources for v in table(each, "patchedDependencies").values())
        project.inputs += tree.inputs(folder, *filter(None, patches))
        if "patch-package" in specs:
            project.inputs += tree.inputs(folder, "patches")
        if "@prisma/client" in specs:
            # Its own install script generates code from the schema.
            project.inputs.append("*.prisma")
        injected = injected or any(
            get(each, "injected") for each in table(package, "dependenciesMeta").values()
        )
    if injected:
        project.inputs += tree.inputs("", *packages[1:])
    project.rebuild = lifecycle.rebuild(tree, packages, project.manager, berry)
