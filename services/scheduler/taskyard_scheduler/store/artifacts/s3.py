"""Artifacts' bytes in an S3-compatible store. Credentials come from wherever boto3 looks for them."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from contextlib import closing
from typing import Any

from taskyard._support.limits import CHUNK_BYTES, MIB
from taskyard.errors import Code, TaskyardError, failed_precondition
from taskyard_scheduler.store.artifacts.blobs import Blobs

_PART_BYTES = 8 * MIB  # S3 takes no part under 5 MiB but the last.
_REFUSALS = (400, 401, 403, 404, 405, 411, 501)


class S3Blobs:
    def __init__(self, url: str, endpoint: str, earlier: Blobs) -> None:
        """`earlier` holds what was stored before the operator chose S3."""
        try:
            import boto3
            from botocore import config, exceptions
        except ImportError:
            raise failed_precondition(
                "The setting artifact_store needs boto3: run `pip install 'taskyard[s3]'`"
            ) from None
        self._url, self._earlier = url, earlier
        self._bucket, _, folder = url.removeprefix("s3://").partition("/")
        self._prefix = f"{folder.strip('/')}/".lstrip("/")
        self._failures = (exceptions.BotoCoreError, exceptions.ClientError)
        options = config.Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"total_max_attempts": 2},
            # Google's and other stores refuse boto3's own checksums. Downloads are checked against SHA-256.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._client = boto3.client("s3", endpoint_url=endpoint or None, config=options)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise self._unusable(error) from None

    async def check(self) -> None:
        """Refuse settings that no waiting would cure. A store that is down may be back in time."""
        from botocore import exceptions

        try:
            await asyncio.to_thread(self._try_out)
        except self._failures as error:
            status = _answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
            unsendable = (exceptions.NoCredentialsError, exceptions.ParamValidationError)
            if status in _REFUSALS or isinstance(error, unsendable):
                raise self._unusable(error) from None

    def _try_out(self) -> None:
        self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=self._prefix, MaxUploads=1)
        # No artifact's id has a dash.
        place = {"Bucket": self._bucket, "Key": f"{self._prefix}check-{secrets.token_hex(8)}"}
        self._client.put_object(**place, Body=b"taskyard")
        try:
            self._client.get_object(**place, Range="bytes=0-")["Body"].close()
        finally:
            self._client.delete_object(**place)

    def _unusable(self, error: Exception) -> TaskyardError:
        return failed_precondition(
            f"The artifact store {self._url} cannot be used ({' '.join(str(error).split())}): "
            "check the bucket, the settings artifact_store and s3_endpoint, and the credentials"
        )

    async def put(self, id: str, chunks: AsyncIterator[bytes]) -> None:
        upload, parts, held = "", list[dict[str, Any]](), bytearray()

        async def send_part() -> None:
            number = len(parts) + 1
            sent = await self._ask("upload_part", id, UploadId=upload, PartNumber=number, Body=bytes(held))
            parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            held.clear()

        async for chunk in chunks:
            if len(held) >= _PART_BYTES:
                upload = upload or (await self._ask("create_multipart_upload", id))["UploadId"]
                await send_part()
            held += chunk
        if upload:
            await send_part()
            await self._ask(
                "complete_multipart_upload", id, UploadId=upload, MultipartUpload={"Parts": parts}
            )
        else:
            await self._ask("put_object", id, Body=bytes(held))

    async def get(self, id: str, offset: int) -> AsyncGenerator[bytes, None]:
        found = False
        async for data in self._earlier.get(id, offset):
            found = True
            yield data
        if not found:
            with closing((await self._ask("get_object", id, Range=f"bytes={offset}-"))["Body"]) as body:
                while data := await self._run(body.read, CHUNK_BYTES):
                    yield data

    async def delete(self, ids: Collection[str]) -> None:
        await self._earlier.delete(ids)
        for id in ids:
            listing = self._client.list_multipart_uploads
            begun = await self._run(listing, Bucket=self._bucket, Prefix=self._prefix + id)
            for upload in begun.get("Uploads", ()):
                await self._ask("abort_multipart_upload", id, UploadId=upload["UploadId"])
            await self._ask("delete_object", id)

    async def _ask(self, operation: str, id: str, **arguments: Any) -> Any:
        method = getattr(self._client, operation)
        return await self._run(method, Bucket=self._bucket, Key=self._prefix + id, **arguments)

    async def _run(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        try:
            return await asyncio.to_thread(function, *arguments, **named)
        except self._failures as error:
            if _answer(error).get("Error", {}).get("Code") == "NoSuchKey":
                message = f"The artifact's bytes are no longer in {self._url}: restore them there"
                raise TaskyardError(Code.DATA_LOSS, message) from None
            message = (
                f"The artifact store {self._url} is not available ({error}): check it and its credentials"
            )
            raise TaskyardError(Code.UNAVAILABLE, message, retry_after=1.0) from None


def _answer(error: Exception) -> dict[str, Any]:
    """What the store said, if the request got that far."""
    return getattr(error, "response", None) or {}
