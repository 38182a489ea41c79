"""A call that is sent again with the same idempotency key gets the first answer, and changes nothing.

The answer may have a new secret, so it is encrypted under that key, of which only a hash is stored.
"""

import hashlib

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from taskyard.errors import not_found
from taskyard_common.internal.v1.link_pb2 import Call
from taskyard_common.internal.v1.repeats_pb2 import StoredAnswer
from taskyard_scheduler.core.model.keyring import NONCE_BYTES, Keyring
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading

ANSWERS = Kind("answer", StoredAnswer)


def _key(call: Call) -> str:
    return f"{hashlib.sha256(call.caller.idempotency_key.encode()).hexdigest()}/{call.type}"


def earlier_answer(state: State, call: Call) -> Reading[Message | WithTask | None]:
    if (stored := (yield from reads.find_document(state, ANSWERS, _key(call)))) is None:
        return None
    descriptor = descriptor_pool.Default().FindMessageTypeByName(stored.type)
    plain = Keyring([call.caller.idempotency_key]).open(call.type, stored.response)
    response: Message = message_factory.GetMessageClass(descriptor).FromString(plain or b"")
    if not stored.task:
        return response
    yield from reads.load_tasks(state, [stored.task])
    if stored.task not in state.tasks:
        raise not_found("This request was carried out before, and its task has been deleted since")
    return WithTask(response, stored.task)


def keep_answer(state: State, call: Call, answer: Message | WithTask) -> None:
    """In the commit that has the call's effect, so that neither is stored without the other."""
    response, task = (answer.response, answer.seq) if isinstance(answer, WithTask) else (answer, 0)
    ring = Keyring([call.caller.idempotency_key])
    sealed = ring.seal(ring.ids[0], state.entropy(NONCE_BYTES), call.type, response.SerializeToString())
    stored = StoredAnswer(type=response.DESCRIPTOR.full_name, response=sealed, task=task)
    state.archive(ANSWERS, _key(call), stored, expires_at=state.now + DAY)
