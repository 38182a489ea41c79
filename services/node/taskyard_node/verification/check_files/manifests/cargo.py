"""The parts of Cargo.toml that decide which tests are built, and how."""

from posixpath import basename

from taskyard_node.verification.check_files.manifests import documents
from taskyard_node.verification.check_files.manifests.dependencies import Dependencies, Ecosystem
from taskyard_node.verification.check_files.manifests.documents import TOML, Document, get, keys, put_back

_RUNNING = keys("""
    test bench lints workspace.lints profile.test profile.dev.debug-assertions profile.dev.overflow-checks
    profile.dev.package package.autotests package.autolib package.autobins workspace.exclude
    lib.test lib.doctest lib.harness lib.path
""")
_DEPENDENCIES = keys("dependencies dev-dependencies workspace.dependencies patch replace target")


def _read(path: str, text: str, found: Dependencies) -> None:
    manifest = TOML.load(text)
    if basename(path) == "Cargo.lock":
        found.locked |= {package["name"] for package in manifest.get("package", ()) if "source" in package}
        return
    runtime, development = manifest.get("dependencies", {}), manifest.get("dev-dependencies", {})
    found.runtime |= set(runtime)
    found.versions |= set(map(str, runtime.items()))
    found.development |= {("dev", name) for name in development}
    patches = list(manifest.get("patch", {}).values())
    found.overridden |= {name for table in patches for name in table}
    for table in (runtime, development, get(manifest, "workspace", "dependencies") or {}, *patches):
        for name, spec in table.items():
            if isinstance(spec, dict):
                found.origins |= {(name, spec[key]) for key in ("path", "git", "package") if key in spec}


def _restore(path: str, old: str | None, new: str | None, tampered: bool) -> str | None:
    def edit(before: Document, after: Document) -> None:
        put_back(before, after, [*_RUNNING, *(_DEPENDENCIES if tampered else ())])
        for key in keys("workspace.members workspace.default-members features.default"):
            documents.keep_members(before, after, *key)
        if get(before, "workspace", "default-members") is None:
            put_back(before, after, keys("workspace.default-members"))
        binaries = {each.get("name"): each for each in before.get("bin", ())}
        for binary in after.get("bin", ()):
            if was := binaries.get(binary.get("name")):
                put_back(was, binary, keys("test harness path required-features"))
            else:
                put_back({}, binary, keys("test harness"))

    if basename(path) == "Cargo.lock":
        return old if tampered else new
    if old is None and "/" in path and not tampered:
        return new  # A new crate has no old tests.
    return documents.restore(TOML, old, new, edit)


CARGO = Ecosystem(
    lambda path: basename(path) in ("Cargo.toml", "Cargo.lock"),
    "Cargo.toml",
    _read,
    lambda _: False,
    _restore,
)
