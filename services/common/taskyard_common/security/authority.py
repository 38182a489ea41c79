"""A private certificate authority in a folder. Issued files have the names of a Kubernetes TLS Secret."""

import ipaddress
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes, PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from taskyard._support.durable import write_private
from taskyard.errors import invalid, not_found, quoted

CA_CERT, CA_KEY, CERT, KEY = "ca.crt", "ca.key", "tls.crt", "tls.key"
DER = serialization.Encoding.DER

_CA_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_DNS_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")


class Authority:
    def __init__(self, folder: Path) -> None:
        if not (folder / CA_KEY).exists():
            raise not_found(f"{folder} holds no CA: run `taskyard certs init`, or give its folder with --ca")
        self.certificate = read_certificate(folder / CA_CERT)
        try:
            key = serialization.load_pem_private_key((folder / CA_KEY).read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if (
            not isinstance(key, ec.EllipticCurvePrivateKey)
            or key.public_key() != self.certificate.public_key()
        ):
            raise invalid(f"{folder / CA_KEY} is not the key that `taskyard certs init` made: restore it")
        self._key = key

    @classmethod
    def ensure(cls, folder: Path) -> "Authority":
        if not (folder / CA_KEY).exists():
            if (folder / CA_CERT).exists():
                raise invalid(
                    f"{folder} has a {CA_CERT} but no {CA_KEY}: restore it, or choose another folder"
                )
            key, name = _new_key(), _subject("Taskyard CA")
            builder = (
                _draft(name, name, key.public_key(), datetime.now(UTC) + _CA_LIFE)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(_key_usage(signs_certificates=True), critical=True)
            )
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_certificate(folder / CA_CERT, builder.sign(key, hashes.SHA256()))
            _write_key(folder / CA_KEY, key)
        return cls(folder)

    def issue(self, name: str, hosts: Iterable[str], days: int, out: Path) -> x509.Certificate:
        """With no hosts it is a client's certificate, with which nobody can pose as a server."""
        key, names = _new_key(), [_alternative_name(host) for host in dict.fromkeys(hosts)]
        certificate = self._sign(_subject(name), key.public_key(), names, days)
        if not (out / CA_CERT).exists():
            out.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_certificate(out / CA_CERT, self.certificate)
        elif self.certificate not in read_certificates(out / CA_CERT):
            raise invalid(
                f"{out} holds another CA's files: choose another folder or, to change CA, "
                f"first append the new {CA_CERT} to the one there"
            )
        _write_key(out / KEY, key)
        _write_certificate(out / CERT, certificate)
        return certificate

    def renew(self, folder: Path, days: int) -> x509.Certificate:
        """The key stays, so one file changes and no reader sees half a renewal."""
        old = read_certificate(folder / CERT)
        if not is_issued_by(old, self.certificate):
            raise invalid(f"{folder / CERT} is from another CA: give that one's folder with --ca")
        new = self._sign(old.subject, old.public_key(), alternative_names(old), days)
        _write_certificate(folder / CERT, new)
        return new

    def certify(self, name: str, public_key: str, days: int) -> str:
        """A client's certificate, in PEM, for a key that stays with its holder."""
        try:
            key = serialization.load_pem_public_key(public_key.encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey | rsa.RSAPublicKey):
            raise invalid("The public key will not do: give an ECDSA or RSA key in PEM")
        return self._sign(_subject(name), key, [], days).public_bytes(serialization.Encoding.PEM).decode()

    def guest_pass(self, days: float) -> tuple[bytes, bytes]:
        """A client's certificate and its key, both in DER."""
        key = _new_key()
        certificate = self._sign(_subject("invitation"), key.public_key(), [], days)
        private = key.private_bytes(DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return certificate.public_bytes(DER), private

    def _sign(
        self, subject: x509.Name, key: CertificatePublicKeyTypes, names: list[x509.GeneralName], days: float
    ) -> x509.Certificate:
        until = min(datetime.now(UTC) + timedelta(days=days), self.certificate.not_valid_after_utc)
        if until <= datetime.now(UTC):
            raise invalid("The CA has expired: make a new one in another folder")
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if names else [])]
        builder = (
            _draft(subject, self.certificate.subject, key, until)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return builder.sign(self._key, hashes.SHA256())


def read_certificate(path: Path) -> x509.Certificate:
    return read_certificates(path)[0]


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except FileNotFoundError:
        raise not_found(f"There is no {path}: check the folder, or see `taskyard certs --help`") from None
    except ValueError:
        raise invalid(f"{path} is not a PEM certificate: restore it, or issue another") from None


def is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def write_key(path: Path, der: bytes = b"") -> None:
    """The given key, or a new one."""
    _write_key(path, serialization.load_der_private_key(der, None) if der else _new_key())


def public_key_of(path: Path) -> str:
    key = serialization.load_pem_private_key(path.read_bytes(), None).public_key()
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def alternative_names(certificate: x509.Certificate) -> list[x509.GeneralName]:
    extensions = (each.value for each in certificate.extensions)
    return [name for each in extensions if isinstance(each, x509.SubjectAlternativeName) for name in each]


def is_host(text: str) -> bool:
    return bool(_DNS_NAME.fullmatch(text.lower()))


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        name = host.lower().removesuffix(".")
    if not is_host(name) or len(name) > 253:
        raise invalid(
            f"{quoted(host)} is not a host: give an ASCII name or an address, with no scheme or port"
        )
    return x509.DNSName(name)


def _subject(name: str) -> x509.Name:
    if not (name.isprintable() and 0 < len(name.encode()) <= 64):
        raise invalid(f"The name {quoted(name)} will not do for a certificate: use up to 64 characters")
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, until: datetime
) -> x509.CertificateBuilder:
    since = datetime.now(UTC) - _CLOCK_SKEW
    builder = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
    return (
        builder.not_valid_before(since)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _write_key(path: Path, key: PrivateKeyTypes) -> None:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    write_private(path, key.private_bytes(*form, serialization.NoEncryption()))


def _write_certificate(path: Path, certificate: x509.Certificate) -> None:
    write_private(path, certificate.public_bytes(serialization.Encoding.PEM))
