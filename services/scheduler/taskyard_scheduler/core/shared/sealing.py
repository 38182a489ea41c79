"""Encrypting what is stored: a project's secrets, and where webhooks and participants are posted to.

A target is sealed whole, with any field that it gains. Use `target_of` and `set_target`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from taskyard.errors import TaskyardError, failed_precondition
from taskyard.v1.webhook_service_pb2 import WebhookTarget
from taskyard_common.internal.v1.secrets_pb2 import KeyInUse, Sealed, StoredSecret
from taskyard_common.internal.v1.webhooks_pb2 import StoredParticipant, StoredWebhook
from taskyard_scheduler.core.model.keyring import NONCE_BYTES, Keyring
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared.feature import hooks

KEY_IN_USE = Kind("key_in_use", KeyInUse)

HasTarget = StoredWebhook | StoredParticipant
Sealable = HasTarget | StoredSecret


@dataclass
class Keys:
    ring: Keyring = field(default_factory=Keyring)
    # The schedulers that lack the ring's newest key.
    waiting_for: list[str] = field(default_factory=list)


def key_in_use(state: State) -> str:
    return state.documents(KEY_IN_USE).get("", KeyInUse()).key_id


def seal(state: State, stored: Sealable, plain: bytes) -> Sealed:
    """It raises if there is no key to use."""
    keys, id = state.extension(Keys), key_in_use(state)
    if id not in keys.ring.ids:
        raise _no_key(keys)
    return keys.ring.seal(id, state.entropy(NONCE_BYTES), _place(stored), plain)


def unseal(ring: Keyring, stored: Sealable) -> bytes | None:
    return ring.open(_place(stored), stored.sealed)


def has_target(stored: HasTarget) -> bool:
    return stored.HasField("sealed") or stored.HasField("target")


def open_target(ring: Keyring, stored: HasTarget) -> WebhookTarget | None:
    """A copy, which is empty if there is no target. None if it is locked under a key that is missing."""
    plain = unseal(ring, stored) if stored.HasField("sealed") else stored.target.SerializeToString()
    return None if plain is None else WebhookTarget.FromString(plain)


def target_of(state: State, stored: HasTarget) -> WebhookTarget | None:
    return open_target(state.extension(Keys).ring, stored)


def target_to_edit(state: State, stored: HasTarget, url: str, rotate_secret: bool) -> WebhookTarget:
    """A locked target can only be replaced whole."""
    target = target_of(state, stored)
    if target is None and not (url and rotate_secret):
        raise failed_precondition(
            f"Its URL and secret are encrypted under the key {stored.sealed.key_id}, which the scheduler "
            "lacks: add that key to `secret_key`, or give the URL again and rotate the secret"
        )
    return WebhookTarget() if target is None else target


def set_target(state: State, stored: HasTarget, target: WebhookTarget) -> None:
    """Call it once `stored` has its id, and before any other change, for it may refuse.

    An installation that has never had a key on every scheduler goes on storing targets as they are.
    """
    if key_in_use(state):
        stored.sealed.CopyFrom(seal(state, stored, target.SerializeToString()))
        stored.ClearField("target")
    else:
        stored.target.CopyFrom(target)


def sealable(state: State) -> Iterator[tuple[Kind[Any], str, Sealable]]:
    for kind in hooks(state).sealed_kinds:
        for key, stored in list(state.documents(kind).items()):
            if isinstance(stored, StoredSecret) or has_target(stored):
                yield kind, key, stored


def use_key(state: State, id: str) -> int:
    """Encrypt under this key from now on, and with it all that can be read. Returns how many that changed."""
    if id != key_in_use(state):
        state.save(KEY_IN_USE, "", KeyInUse(key_id=id))
    ring, changed = state.extension(Keys).ring, 0
    for kind, key, stored in sealable(state):
        if stored.sealed.key_id == id:
            continue
        if isinstance(stored, StoredSecret):
            if (plain := unseal(ring, stored)) is None:
                continue
            stored.sealed.CopyFrom(seal(state, stored, plain))
        elif (target := open_target(ring, stored)) is not None:
            set_target(state, stored, target)
        else:
            continue
        state.save(kind, key, stored)
        changed += 1
    return changed


def _place(stored: Sealable) -> str:
    if isinstance(stored, StoredSecret):
        return f"secret/{stored.secret.project}/{stored.secret.name}"
    if isinstance(stored, StoredParticipant):
        return f"participant/{stored.participant.project}/{stored.participant.id}"
    return f"webhook/{stored.id}"


def _no_key(keys: Keys) -> TaskyardError:
    if keys.waiting_for:
        return failed_precondition(
            f"The key to encrypt with is not on {', '.join(keys.waiting_for)} yet: "
            "give every scheduler the same `secret_key`"
        )
    return failed_precondition(
        "The scheduler has no key to encrypt with: run `taskyard init` on it, or set TASKYARD_SECRET_KEY"
    )
