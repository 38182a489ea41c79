"""A provider's token service on loopback, and each CLI's login to it. A refresh token works once.

It is also an HTTPS proxy that forwards nothing and answers as the real token services.
"""

import base64
import json
import re
import ssl
import threading
import time

from tests.support.agents import OPENCODE_OFFLINE
from tests.support.git_server import issue_certificates
from tests.support.http_server import LocalServer, QuietHandler
from tests.support.programs import need

DAY = 86400
FILES = {
    "codex": ".codex/auth.json",
    "claude": ".claude/.credentials.json",
    "opencode": ".local/share/opencode/auth.json",
    "acp": ".local/share/opencode/auth.json",
}
SCOPES = ["user:inference", "user:profile"]


def jwt(name, expires, account):
    about = {"chatgpt_account_id": account, "chatgpt_user_id": "user", "chatgpt_plan_type": "plus"}
    claims = {"sub": "user", "jti": name, "exp": int(expires), "https://api.openai.com/auth": about}
    return "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".c2ln"


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
            Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        self.send(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if not self.path.endswith("/oauth/token"):
            return self.send(404, {})
        found = re.search(r"single-use-\d+", body)
        return self.send(*self.server.exchange(found and found[0]))

    def send(self, status, answer):
        self.reply(status, [("content-type", "application/json")], json.dumps(answer).encode())


class Provider(LocalServer):
    def __init__(self, folder):
        super().__init__(Handler)
        self.ca = issue_certificates(folder, "DNS:auth.openai.com,DNS:platform.claude.com")
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(folder / "server.pem", folder / "server.key")
        self.presented = []  # Every refresh token that was sent, good or not.
        self.valid = set()
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.access_tokens = []
        self._lock = threading.Lock()

    def __exit__(self, *error):
        self.may_answer.set()
        super().__exit__(*error)

    def issue(self, lifetime=DAY, account="account"):
        number = len(self.access_tokens) + 1
        access = jwt(number, time.time() + lifetime, account)
        refresh = f"single-use-{number}"
        self.valid |= {refresh, access} if lifetime > 0 else {refresh}
        self.access_tokens.append(access)
        return access, refresh

    def exchange(self, refresh):
        with self._lock:
            pair = self.issue() if refresh in self.valid else None
            self.valid.discard(refresh)
            self.presented.append(refresh)
        if not pair:
            return 400, {"error": "invalid_grant"}
        self.may_answer.wait()
        tokens = {"access_token": pair[0], "refresh_token": pair[1]}
        return 200, tokens | {"expires_in": DAY, "scope": " ".join(SCOPES)}

    def revoke_access(self):
        self.valid = {token for token in self.valid if token.startswith("single-use")}

    def log_in(self, kind, home, lifetime=DAY, account="account"):
        """Write the file that the CLI's own login would."""
        access, refresh = self.issue(lifetime, account)
        expires = int(time.time() + lifetime) * 1000
        if kind == "codex":
            tokens = {"id_token": access, "access_token": access, "refresh_token": refresh}
            login = {"tokens": tokens | {"account_id": account}, "last_refresh": "2026-01-01T00:00:00Z"}
        elif kind == "claude":
            tokens = {"accessToken": access, "refreshToken": refresh, "expiresAt": expires}
            login = {"claudeAiOauth": tokens | {"scopes": SCOPES}}
        else:
            login = {"openai": {"type": "oauth", "access": access, "refresh": refresh, "expires": expires}}
        file = home / FILES[kind]
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".draft")
        draft.touch(0o600)
        draft.write_text(json.dumps(login))
        return draft.replace(file)

    def executor(self, kind, model):
        """Settings with which the agent uses the operator's login, and reaches only this and the model."""
        env = {"https_proxy": self.url, "no_proxy": "127.0.0.1", "NODE_EXTRA_CA_CERTS": str(self.ca)}
        settings = {"kind": kind, "command": [need("opencode" if kind == "acp" else kind)]}
        if kind == "codex":
            local = {"name": "local", "base_url": f"{model.url}/v1", "requires_openai_auth": True}
            own = {"model": "scripted", "chatgpt_base_url": model.url, "model_provider": "local"}
            env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{self.url}/oauth/token"
            return settings | {"env": env, "settings": own | {"model_providers": {"local": local}}}
        if kind == "claude":
            return settings | {"env": env | {"ANTHROPIC_BASE_URL": model.url}}
        openai = {"options": {"baseURL": f"{model.url}/plan"}}
        own = {"model": "openai/gpt-5.5", "provider": {"openai": openai}}
        env |= OPENCODE_OFFLINE | {"OPENCODE_DISABLE_DEFAULT_PLUGINS": "0"}
        if kind == "opencode":
            return settings | {"env": env, "settings": own}
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(own)
        return settings | {
            "env": env,
            "args": ["acp"],
            "model": "openai/gpt-5.4",
            "login_files": [f"~/{FILES[kind]}"],
        }
