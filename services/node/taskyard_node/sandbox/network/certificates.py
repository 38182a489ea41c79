"""A throwaway certificate authority. Its own key is dropped once it has signed for the mirrors."""

import re
import ssl
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_LIFETIME = timedelta(days=7)


def impersonate(hosts: Sequence[str]) -> tuple[bytes, ssl.SSLContext]:
    """A new authority's certificate, and a server's context that passes for these hosts under it."""
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    names = {*hosts, "localhost"}  # npm checks for this one when it reaches an address through a proxy.

    def sign(
        name: str, own: ec.EllipticCurvePrivateKey, *extensions: tuple[x509.ExtensionType, bool]
    ) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=_name("Taskyard setup"),
            subject_name=_name(name),
            public_key=own.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + _LIFETIME,
        )
        for extension, is_critical in (
            (x509.SubjectKeyIdentifier.from_public_key(own.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
            *extensions,
        ):
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = sign(
        "Taskyard setup", signer, (x509.BasicConstraints(True, 0), True), (signs_certificates, True)
    )
    leaf = sign(
        "Mirror",
        key,
        (x509.SubjectAlternativeName(map(_alternative_name, names)), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # The ssl module reads a key from nowhere else.
        file.write(leaf + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.flush()
        context.load_cert_chain(file.name)
    return authority, context


def only_certificates(bundles: Iterable[bytes]) -> bytes:
    found = dict.fromkeys(each for bundle in bundles for each in _CERTIFICATE.findall(bundle))
    return b"\n".join(found) + b"\n"


def java_store(bundle: bytes) -> bytes:
    trusted = []
    with warnings.catch_warnings(action="ignore"):  # Some old roots have serial numbers that are now illegal.
        for number, each in enumerate(_CERTIFICATE.findall(bundle)):
            with suppress(ValueError):
                trusted.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(each), b"%d" % number))
    return pkcs12.serialize_java_truststore(trusted, NoEncryption())


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
