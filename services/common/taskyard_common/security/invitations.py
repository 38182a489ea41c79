"""An invitation as the code that people copy."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode

from google.protobuf.message import DecodeError

from taskyard.errors import invalid
from taskyard.v1.join_service_pb2 import Invitation

_PREFIX = "join_"


def to_code(invitation: Invitation) -> str:
    return _PREFIX + urlsafe_b64encode(invitation.SerializeToString()).decode().rstrip("=")


def from_code(code: str) -> Invitation:
    # A terminal or a chat may have broken it into lines.
    text = re.sub(r"[^\w-]", "", code, flags=re.ASCII)
    try:
        invitation = Invitation.FromString(urlsafe_b64decode(text.removeprefix(_PREFIX) + "=="))
    except (ValueError, DecodeError):
        invitation = Invitation()
    if not (text.startswith(_PREFIX) and invitation.address and invitation.secret):
        raise invalid("That is not a whole code: copy all that `taskyard nodes invite` printed")
    return invitation
