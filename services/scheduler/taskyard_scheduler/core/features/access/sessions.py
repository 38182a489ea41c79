"""The console's sessions and one-time codes. Only their hashes are kept."""

import hashlib

from taskyard._support.times import seconds, timestamp
from taskyard.errors import Code, TaskyardError
from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest, CreateSignInCodeResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.sessions_pb2 import (
    CloseSession,
    FindSessions,
    OpenSession,
    OpenSessions,
    Session,
)
from taskyard_scheduler.core.features.access.principals import TOKENS, count_change
from taskyard_scheduler.core.model.state import Kind, State

CODES = Kind("sign_in_code", Session)
SESSIONS = Kind("session", Session)

_LIFE_SECONDS = {CODES: 600, SESSIONS: 7 * 86_400}
_MOST_FOR_A_TOKEN = 100


def _key(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()


def _grant(state: State, kind: Kind[Session], key: str, token_sha256: bytes) -> Session:
    sessions = state.documents(kind)
    held = [each for each, session in sessions.items() if session.token_sha256 == token_sha256]
    if len(held) >= _MOST_FOR_A_TOKEN:
        state.delete(kind, min(held, key=lambda each: seconds(sessions[each].expires_at)))
    session = Session(token_sha256=token_sha256, expires_at=timestamp(state.now + _LIFE_SECONDS[kind]))
    state.save(kind, key, session)
    state.deadlines.set("sessions", "", seconds(session.expires_at))
    return session


def create_code(state: State, request: CreateSignInCodeRequest, caller: Caller) -> CreateSignInCodeResponse:
    return new_code(state, state.documents(TOKENS)[caller.token_id].sha256)


def new_code(state: State, token_sha256: bytes, challenge: str = "") -> CreateSignInCodeResponse:
    code = state.entropy(16).hex()
    granted = _grant(state, CODES, _key(code) + challenge, token_sha256)
    return CreateSignInCodeResponse(code=code, expires_at=granted.expires_at)


def spend_code(state: State, code: str, challenge: str = "") -> bytes:
    """The SHA-256 of the token that it stood for."""
    granted = state.documents(CODES).get(key := _key(code) + challenge)
    if granted is None or seconds(granted.expires_at) <= state.now:
        raise code_spent()
    state.delete(CODES, key)
    return granted.token_sha256


def code_spent() -> TaskyardError:
    message = "The sign-in link has been used or has expired: get another with `taskyard console`"
    return TaskyardError(Code.UNAUTHENTICATED, message, reason="CODE_SPENT")


def open_session(state: State, request: OpenSession, caller: Caller) -> Session:
    if not request.code:
        return _grant(state, SESSIONS, request.key, state.documents(TOKENS)[caller.token_id].sha256)
    return _grant(state, SESSIONS, request.key, spend_code(state, request.code))


def close_session(state: State, request: CloseSession, caller: Caller) -> CloseSession:
    if request.key in state.documents(SESSIONS):
        state.delete(SESSIONS, request.key)
        count_change(state)
    return request


def close_all(state: State) -> None:
    for kind in _LIFE_SECONDS:
        for key in list(state.documents(kind)):
            state.delete(kind, key)


def find_sessions(state: State, request: FindSessions, caller: Caller) -> OpenSessions:
    sessions = state.documents(SESSIONS)
    return OpenSessions(sessions={key: sessions[key] for key in request.keys if key in sessions})


def sweep(state: State, _: str = "") -> None:
    for kind in _LIFE_SECONDS:
        for key, session in list(state.documents(kind).items()):
            if seconds(session.expires_at) <= state.now:
                state.delete(kind, key)
            else:
                state.deadlines.set("sessions", "", seconds(session.expires_at))
