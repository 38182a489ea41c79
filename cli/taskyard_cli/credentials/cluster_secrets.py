"""The Secrets that k8s/ names, kept in a folder that is also a home for clients of that cluster."""

import base64
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from taskyard._support.durable import write_private
from taskyard.errors import invalid
from taskyard.home import Home
from taskyard_cli.local.config_file import update_config
from taskyard_common.security.authority import CA_CERT, Authority
from taskyard_common.security.secret_keys import new_key

Manifest = dict[str, Any]

_TOKENS_OF = {
    "scheduler": ("token", "node_token", "link_token"),
    "gateway": ("link_token",),
    "node": ("node_token",),
}
_USUAL_NAMESPACE = "taskyard"
_DAYS = 365
# PostgreSQL would not notice a renewal.
_POSTGRES_DAYS = 3650
_DEV_DATABASE = (
    "postgresql://postgres:{}@postgres/postgres?sslmode=verify-full&sslrootcert=/etc/taskyard/tls/ca.crt"
)


def _usual_folder(namespace: str | None) -> Path:
    """The home may be such a folder already. A new one inside it would replace the cluster's tokens."""
    home = Home().path
    return home if _namespace_of(home) else home / "k8s" / (namespace or _USUAL_NAMESPACE)


def _namespace_of(folder: Path) -> str | None:
    file = folder / "namespace"
    return file.read_text().strip() if file.is_file() else None


class ClusterSecrets:
    def __init__(self, folder: Path | None, namespace: str | None) -> None:
        self.home = Home(folder or _usual_folder(namespace))
        self._folder = self.home.path
        kept = _namespace_of(self._folder)
        if not kept and self._folder.exists() and any(self._folder.iterdir()):
            raise invalid(f"{self._folder} holds other files: give --dir a new folder")
        self._namespace = namespace or kept or _USUAL_NAMESPACE
        if kept not in (None, self._namespace):
            raise invalid(f"{self._folder} is for the namespace {kept}: give --dir a new folder")
        self._hosts: list[str] = list(self.home.config.get("http_hosts", []))

    @property
    def has_own_database(self) -> bool:
        return (self._folder / "database/database").exists()

    def update(self, given: Mapping[str, str], hosts: Sequence[str]) -> None:
        """`given` has texts by SECRET/KEY. What exists is kept, but for the certificates."""
        self._folder.mkdir(parents=True, exist_ok=True)
        write_private(self._folder / "namespace", self._namespace)
        for name in ("issued", "secrets", "agent-keys", "git", "bridge", "gateway", "database", ""):
            (self._folder / name).mkdir(exist_ok=True)
            (self._folder / name).chmod(0o700)
        self._hosts = list(dict.fromkeys([*self._hosts, *hosts]))
        self._issue_certificates()
        update_config(
            self.home.config_file, {"tls_ca": str(self._folder / "tls" / CA_CERT), "http_hosts": self._hosts}
        )
        for name in _TOKENS_OF["scheduler"]:
            write_private(self.home.secrets / name, f"opr_{secrets.token_hex(32)}", replace=False)
        write_private(self.home.secrets / "secret_key", new_key(), replace=False)
        write_private(self.home.secrets / "postgres_password", secrets.token_hex(32), replace=False)
        for place, text in given.items():
            write_private(self._folder / place, text)

    def manifests(self) -> list[Manifest]:
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"name": self._namespace, "labels": levels}
        made = self._files_in("secrets")
        data = {service: {name: made[name] for name in names} for service, names in _TOKENS_OF.items()}
        data["scheduler"]["secret_key"] = made["secret_key"]
        data["gateway"]["http_hosts"] = ",".join(self._gateway_names())
        data["gateway"] |= self._files_in("gateway")
        data |= {name: self._files_in(name) for name in ("agent-keys", "git", "bridge")}
        if self.has_own_database:
            database = self._secret("database", self._files_in("database"))
        else:
            password = made["postgres_password"]
            login = {"database": _DEV_DATABASE.format(password), "password": password}
            # The database keeps its first password, so another folder's must not replace this one.
            database = self._secret("database", login, immutable=True)
        return [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": namespace},
            database,
            *(self._secret(name, texts) for name, texts in data.items()),
            *(
                self._secret(f"{name}-tls", self._files_in(f"issued/{name}"), type="kubernetes.io/tls")
                for name in self._names_by_holder()
            ),
        ]

    def _issue_certificates(self) -> None:
        authority = Authority.ensure(self._folder / "tls")
        for name, hosts in self._names_by_holder().items():
            days = _POSTGRES_DAYS if name == "postgres" else _DAYS
            authority.issue(name, hosts, days, self._folder / "issued" / name)

    def _names_by_holder(self) -> dict[str, list[str]]:
        dev = {} if self.has_own_database else {"postgres": ["postgres"]}
        return {"gateway": self._gateway_names(), "scheduler": ["scheduler"], "client": [], **dev}

    def _gateway_names(self) -> list[str]:
        service = f"gateway.{self._namespace}"
        inside = ["gateway", service, f"{service}.svc", f"{service}.svc.cluster.local"]
        return [*inside, "localhost", "127.0.0.1", *self._hosts]

    def _files_in(self, name: str) -> dict[str, str]:
        return {file.name: file.read_text("utf-8") for file in sorted((self._folder / name).glob("[!.]*"))}

    def _secret(self, name: str, texts: Mapping[str, str], **fields: Any) -> Manifest:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": self._namespace},
            **fields,
            "data": {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()},
        }
