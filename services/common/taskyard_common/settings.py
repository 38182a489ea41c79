"""Every setting of a home, typed. A service starts only if it understands each one that it uses."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from taskyard._support.invisible import first_invisible
from taskyard._support.protojson import suggestion
from taskyard._transport.channels import split_address
from taskyard.errors import TaskyardError, invalid, quoted
from taskyard.home import (
    DEFAULT_ADDRESS,
    DEFAULT_HTTP_ADDRESS,
    DEFAULT_RETRY_SECONDS,
    DEFAULT_SCHEDULER_ADDRESS,
    Home,
    parse_switch,
)
from taskyard_common.security.secret_keys import split_keys

Process = Literal["client", "gateway", "scheduler", "node", "bridge", "up"]

_SHORTEST_SECRET = 32
_LEVEL_ALIASES = {"warn": "warning", "critical": "error", "fatal": "error"}


def _visible(text: str) -> str:
    if first_invisible(text):
        raise ValueError("it holds an invisible character")
    return text


def _address(text: str) -> str:
    try:
        split_address(text)
    except TaskyardError:
        raise ValueError(f"{quoted(text)} is not an address: write it as HOST:PORT") from None
    return text


def _address_or_off(text: str) -> str:
    return text if text == "off" else _address(text)


def _origin(url: str) -> str:
    if urlsplit(url).path.rstrip("/") not in ("", "/panel"):
        raise ValueError("give a scheme and a host with no path, such as https://yard.example.com")
    return url


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" and (parts.scheme, parts.hostname) not in (
        ("http", "127.0.0.1"),
        ("http", "localhost"),
    ):
        raise ValueError("give the provider's https:// URL")
    return url


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _lines(value: object) -> object:
    return [each for each in value.splitlines() if each.strip()] if isinstance(value, str) else value


def _words(value: object) -> object:
    return _visible(" ".join(value.split())) if isinstance(value, str) else value


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # Pydantic would read true as 1.
        raise ValueError("give a number")
    return value


def _level(value: object) -> object:
    return _LEVEL_ALIASES.get(name := str(value).lower(), name)


Text = Annotated[str, AfterValidator(_visible)]
Token = Annotated[str, AfterValidator(str.strip), AfterValidator(_visible), Field(repr=False)]
Address = Annotated[Text, AfterValidator(_address)]
AddressOrOff = Annotated[
    Text, BeforeValidator(lambda value: "off" if value is False else value), AfterValidator(_address_or_off)
]
Addresses = Annotated[list[Address], BeforeValidator(_split), Field(min_length=1)]
Hosts = Annotated[list[Text], BeforeValidator(_split)]
File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111  # Path's raises for an unknown user.
Switch = Annotated[bool, BeforeValidator(parse_switch)]
Count = Annotated[int, BeforeValidator(_not_a_switch)]
Number = Annotated[float, BeforeValidator(_not_a_switch)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_level)]


@dataclass(frozen=True)
class Usage:
    """Which processes read a setting, and its default in words where the value would not say it."""

    processes: tuple[Process, ...]
    default_text: str = ""


def _setting(
    default: object, processes: tuple[Process, ...], description: str, shown: str = "", **limits: Any
) -> Any:
    field: Any = Field(default, description=description, **limits)
    field.metadata.append(Usage(processes, shown))
    return field


_CLIENTS: tuple[Process, ...] = ("client", "bridge")
_GATEWAY: tuple[Process, ...] = ("gateway",)
_SCHEDULER: tuple[Process, ...] = ("scheduler",)
_NODE: tuple[Process, ...] = ("node",)
_SERVERS = _GATEWAY + _SCHEDULER
_SERVICES = _SERVERS + _NODE
_ALL = _CLIENTS + _SERVICES


class Settings(BaseModel):
    """The reference is generated from the descriptions, which are Markdown."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    address: Addresses = _setting(
        [DEFAULT_ADDRESS], _CLIENTS + _NODE, "The gateway, or several with commas to move between on failure"
    )
    token: Token = _setting(
        "",
        _CLIENTS + _SCHEDULER + _NODE,
        "The bearer token. To a scheduler it is the first admin token, of at least 32 characters: a new "
        "value replaces the old at the next start, unless it is or was another token's. `up` ignores "
        "`TASKYARD_TOKEN`, and takes the home's",
        "from `init`",
    )
    bridges: Annotated[list[str], BeforeValidator(_lines)] = _setting(
        [],
        ("up",),
        "The [bridges](bridges.md) that `up` runs, each as the words that follow `taskyard bridge`. In a "
        "variable, one on each line",
    )
    project: Annotated[Text, BeforeValidator(str)] = _setting(
        "", _CLIENTS, "The project of every call", "the token's own"
    )
    retry_for: Number = _setting(
        DEFAULT_RETRY_SECONDS, _CLIENTS, "Seconds to go on trying a gateway that went away", ge=0
    )

    log_level: LogLevel = _setting(
        "info",
        (*_SERVICES, "bridge", "up"),
        "`error`, `warning`, `info` or `debug`, which adds a line for every event of every task",
    )
    health_listen: AddressOrOff = _setting(
        "off",
        _SERVICES,
        "Where to serve gRPC health alone, without TLS, for Kubernetes' probes. Not with `up`: each "
        "process needs its own",
    )
    metrics_listen: AddressOrOff = _setting(
        "off", _SERVICES, "Where to serve Prometheus metrics. With `up`, give each service its own address"
    )
    gateway_metrics_listen: AddressOrOff = _setting(
        "", _GATEWAY, "Where the gateway serves metrics", "`metrics_listen`"
    )
    scheduler_metrics_listen: AddressOrOff = _setting(
        "", _SCHEDULER, "Where the scheduler serves metrics", "`metrics_listen`"
    )
    node_metrics_listen: AddressOrOff = _setting(
        "", _NODE, "Where the node serves metrics", "`metrics_listen`"
    )

    tls: Switch = _setting(False, _ALL, "Connect with TLS and trust the public CAs")
    tls_ca: File | None = _setting(None, _ALL, "The CA that the process trusts, or several in one file")
    tls_cert: File | None = _setting(None, _ALL, "The process's PEM certificate, as a server and as a client")
    tls_key: File | None = _setting(None, _ALL, "The unencrypted key of `tls_cert`")
    tls_client_auth: Switch = _setting(
        False,
        _SERVERS,
        "Refuse clients that have no certificate from `tls_ca`, browsers included. They still need a token",
    )
    tls_server_name: Text = _setting("", _ALL, "The name to expect in a certificate", "the one dialled")
    allow_plaintext: Switch = _setting(
        False, _ALL, "Allow plain text beyond loopback, as inside a service mesh"
    )

    gateway_listen: Address = _setting(DEFAULT_ADDRESS, _GATEWAY, "Where the gateway serves gRPC")
    http_listen: AddressOrOff = _setting(
        DEFAULT_HTTP_ADDRESS,
        _GATEWAY,
        "Where the gateway serves REST and the console, or `off`. It uses gRPC's certificates",
    )
    http_hosts: Hosts = _setting(
        [],
        _GATEWAY,
        "Host names to answer to besides IP addresses and `localhost`, such as `yard.example.com` or "
        "`*.example.com`. This stops DNS rebinding",
    )
    http_url: Annotated[Text, AfterValidator(_origin)] = _setting(
        "",
        _SERVERS,
        "Where browsers reach the gateway, for the links in notices and to sign in. Its host is answered "
        "too. It has no path",
        "from `http_listen`",
    )
    oidc_issuer: Annotated[Text, AfterValidator(_issuer)] = _setting(
        "", _GATEWAY, "The OpenID Connect provider that people sign in through", "none"
    )
    oidc_client_id: Annotated[Text, BeforeValidator(str)] = _setting(
        "", _GATEWAY, "Taskyard's client id there"
    )
    oidc_client_secret: Token = _setting("", _GATEWAY, "Its client secret", "none: a public client")
    oidc_scopes: Hosts = _setting(
        ["email", "profile"],
        _GATEWAY,
        "The scopes to ask for besides `openid`. Some providers need `groups`",
        "`email`, `profile` and, if the provider lists it, `offline_access`",
    )
    oidc_name_claim: Text = _setting(
        "email", _GATEWAY, "The claim that names a person. Choose one that people cannot set for themselves"
    )
    oidc_groups_claim: Text = _setting("groups", _GATEWAY, "The claim that lists a person's groups")
    oidc_days: Number = _setting(
        7,
        _GATEWAY,
        "How long a sign-in lasts",
        "7; with no refresh token, the life of the provider's ID token",
        gt=0,
        le=366,
    )
    oidc_recheck_seconds: Number = _setting(
        300, _GATEWAY, "How often the provider is asked whether a sign-in still holds", ge=1, le=86_400
    )
    drain_seconds: Number = _setting(
        0, _GATEWAY, "How long to go on serving after SIGTERM, while load balancers notice", ge=0, le=3600
    )
    schedulers: Addresses = _setting(
        [DEFAULT_SCHEDULER_ADDRESS],
        _GATEWAY,
        "The schedulers. A name with several addresses stands for them all",
    )
    rate_limit: Count = _setting(5000, _GATEWAY, "Calls a second for each token; 0 for no limit", ge=0)
    link_token: Token = _setting(
        "",
        _SERVERS,
        "The secret that gateways and schedulers share, of at least 32 characters",
        "from `init`",
    )

    scheduler_listen: Address = _setting(
        DEFAULT_SCHEDULER_ADDRESS, _SCHEDULER, "Where gateways reach the scheduler"
    )
    database: str = _setting(
        "", _SCHEDULER, "A path, or a `postgresql://` URL", "SQLite in the home", repr=False
    )
    secret_key: Annotated[str, BeforeValidator(_words), Field(repr=False)] = _setting(
        "",
        _SCHEDULER,
        "The key that secrets and webhooks' URLs are encrypted under, of at least 32 random characters, and "
        "after it any older keys. Every scheduler needs the same. No backup holds it",
        "from `init`",
    )
    lease_seconds: Number = _setting(
        12,
        _SCHEDULER,
        "How long a silent node keeps its tasks. Nodes send four heartbeats in that time",
        ge=0.2,
        le=3600,
    )
    max_backlog: Count = _setting(
        2_000_000, _SCHEDULER, "The most unfinished tasks, in all projects together", gt=0
    )
    keep_tasks_days: Number | None = _setting(
        None,
        _SCHEDULER,
        "Days to keep a finished task with its events, idempotency key, logs and artifacts. "
        "Dead letters go too",
        "for ever",
        gt=0,
    )
    keep_logs_days: Number | None = _setting(
        None, _SCHEDULER, "Days to keep a finished task's logs", "for ever", gt=0
    )
    keep_artifacts_days: Number | None = _setting(
        None,
        _SCHEDULER,
        "Days to keep a finished task's artifacts, bundles included, and uploaded source bundles",
        "for ever",
        gt=0,
    )
    artifact_store: Annotated[str, Field(pattern=r"^(s3://[^/]+(/.*)?)?$"), AfterValidator(_visible)] = (
        _setting("", _SCHEDULER, "Where artifacts go, as `s3://BUCKET/PREFIX`", "the database")
    )
    s3_endpoint: Annotated[str, Field(pattern=r"^(https?://.+)?$"), AfterValidator(_visible)] = _setting(
        "", _SCHEDULER, "The URL of the S3 service", "AWS"
    )

    node_token: Token = _setting(
        "",
        _SCHEDULER + _NODE,
        "The node's token, from `taskyard token create --permission node`. To a scheduler it is the first "
        "node token, under the rules for `token`",
        "from `init`, or else `token`",
    )
    node_config: File | None = _setting(None, _NODE, "The path of the node's config file")
    node_state_dir: File | None = _setting(
        None,
        _NODE,
        "The node's id, clones, workdirs and unacknowledged results. One node uses it at a time",
        "`node/` in the home",
    )
    node_isolation: Literal["sandbox", "container", "host"] | None = _setting(
        None, _NODE, "`sandbox`, `container` or `host`, when the node's config names none", "`sandbox`"
    )
    node_runner_socket: File | None = _setting(None, _NODE, "The runner, for `container` isolation")
    node_renews_certificate: Switch = _setting(
        False, _NODE, "Have the gateway renew `tls_cert` and `tls_ca`. `node --join` turns it on"
    )
    node_allow_hosts: Hosts = _setting([], _NODE, "The node's `allow_hosts`, if its config has none")
    node_personal_files: Switch = _setting(
        False,
        _NODE,
        "`personal_files`, for an executor whose config has none",
        "false; true under an `up` that only this machine can reach",
    )
    webhook_allow_hosts: Hosts = _setting([], _NODE, "Private addresses that webhooks may reach")


def usage_of(name: str) -> Usage:
    return next(each for each in Settings.model_fields[name].metadata if isinstance(each, Usage))


def load_settings(home: Home, process: Process, flags: Mapping[str, object] | None = None) -> Settings:
    """The settings that `process` uses. The rest keep their defaults, so that it reads no one else's secret.
    `flags` override the home, unless they are empty."""
    for name in home.config:
        if name not in Settings.model_fields:
            hint = suggestion(name, Settings.model_fields)
            raise invalid(f"{home.config_file} has an unknown setting {quoted(name)}: {hint}")
    used = [name for name in Settings.model_fields if process in usage_of(name).processes]
    found = {name: (flags or {}).get(name) or home.get(name, "") for name in used}
    try:
        settings = Settings.model_validate({name: value for name, value in found.items() if value != ""})
    except ValidationError as error:
        first = error.errors()[0]
        why = first["msg"].removeprefix("Value error, ")
        raise home.wrong_setting(str(first["loc"][0]), first["input"], why) from None
    if process in _SERVERS:
        _check_secrets(home, settings)
    if bool(settings.oidc_issuer) != bool(settings.oidc_client_id):
        raise invalid("Signing in needs both oidc_issuer and oidc_client_id: set the other too")
    return settings


def _check_secrets(home: Home, settings: Settings) -> None:
    if not settings.link_token:
        raise invalid("The setting link_token is missing: run `taskyard init`, or set TASKYARD_LINK_TOKEN")
    for name in ("link_token", "token", "node_token"):
        if 0 < len(getattr(settings, name)) < _SHORTEST_SECRET:
            raise home.wrong_setting(name, "", f"it should have at least {_SHORTEST_SECRET} characters")
    if any(len(key) < _SHORTEST_SECRET for key in split_keys(settings.secret_key)):
        raise home.wrong_setting(
            "secret_key", "", f"each key should have at least {_SHORTEST_SECRET} characters"
        )


class ServiceHome(Home):
    """A home with the checked settings of one process. `run_service` gives one to each service."""

    def __init__(
        self, process: Process, flags: Mapping[str, object] | None = None, path: Path | None = None
    ) -> None:
        super().__init__(path)
        self.settings = load_settings(self, process, flags)
