"""Artifacts in S3, against SeaweedFS."""

import json
import os
import subprocess
from contextlib import suppress

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from taskyard._support.limits import MIB
from taskyard.errors import Code
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest
from taskyard_common.service.running import EXIT_MISCONFIGURED
from taskyard_scheduler.store.artifacts.blobs import DatabaseBlobs
from taskyard_scheduler.store.artifacts.s3 import S3Blobs
from tests.cli.shell import only_line
from tests.gateway.http.support import connect, ok
from tests.support.calls import refusal
from tests.support.programs import need
from tests.support.waiting import until
from tests.support.yard import free_port

AWS = {"AWS_ACCESS_KEY_ID": "yard", "AWS_SECRET_ACCESS_KEY": "test-only", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of a server that has the bucket `yard`."""
    folder = tmp_path_factory.mktemp("s3")
    keys = [{"accessKey": AWS["AWS_ACCESS_KEY_ID"], "secretKey": AWS["AWS_SECRET_ACCESS_KEY"]}]
    identities = [{"name": "yard", "credentials": keys, "actions": ["Admin"]}]
    reader = [{**keys[0], "accessKey": "reader"}]
    identities.append({"name": "reader", "credentials": reader, "actions": ["Read", "List"]})
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    argv = [
        need("weed"),
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
    ]
    argv += [
        "-master.volumeSizeLimitMB=64",
        "-volume.minFreeSpace=0",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("w") as log,
        subprocess.Popen(argv, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log) as server,
    ):
        try:
            for name, value in (AWS | {"HOME": str(folder)}).items():
                patch.setenv(name, value)
            once = Config(retries={"total_max_attempts": 1})
            client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{ports['s3.port']}", config=once)

            def ready():
                assert server.poll() is None, (folder / "log").read_text()[-2000:]
                with suppress(BotoCoreError, ClientError):
                    client.create_bucket(Bucket="yard")
                with suppress(BotoCoreError, ClientError):
                    return client.put_object(Bucket="yard", Key="probe", Body=b"x")

            until(ready, "SeaweedFS")
            yield client
        finally:
            server.kill()


def stored(s3, prefix):
    return {each["Key"] for each in s3.list_objects_v2(Bucket="yard", Prefix=prefix).get("Contents", ())}


async def test_new_artifacts_go_to_s3_and_earlier_ones_stay_readable(s3, new_yard, tmp_path):
    yard = new_yard().start()
    async with yard.client() as client:

        async def upload(size):
            (tmp_path / "file").write_bytes(content := os.urandom(size))
            return (await client.upload(tmp_path / "file")).id, content

        earlier = await upload(10)
        yard.scheduler.stop()
        place = {"TASKYARD_ARTIFACT_STORE": "s3://yard/files", "TASKYARD_S3_ENDPOINT": s3.meta.endpoint_url}
        yard.scheduler.env |= AWS | place
        yard.scheduler.start()
        later = [await upload(size) for size in (0, 10, 9 * MIB + 1)]
        assert stored(s3, "files/") == {f"files/{id}" for id, _ in later}
        for id, content in (earlier, *later):
            for offset in (0, len(content) // 2):
                pieces = client.stream(DownloadArtifactRequest(id=id, offset=offset))
                assert b"".join([each.data async for each in pieces]) == content[offset:]


async def test_a_download_names_the_setting_that_a_scheduler_has_lost(s3, new_yard, tmp_path):
    yard = new_yard()
    place = {"TASKYARD_ARTIFACT_STORE": "s3://yard/lost", "TASKYARD_S3_ENDPOINT": s3.meta.endpoint_url}
    yard.env |= AWS | place
    async with yard.start().client() as client, connect(yard.http_address, yard.token) as api:
        (tmp_path / "file").write_text("kept in S3")
        id = (await client.upload(tmp_path / "file")).id
        yard.scheduler.stop()
        del yard.scheduler.env["TASKYARD_ARTIFACT_STORE"]
        yard.scheduler.start()
        error = await refusal(anext(client.stream(DownloadArtifactRequest(id=id))))
        assert error.code is Code.DATA_LOSS and "artifact_store" in error.message
        assert ok(await api.get(f"/api/artifacts/{id}"), 500)["error"]["message"] == error.message


async def test_deleting_leaves_no_object_and_no_part(s3, store):
    blobs = S3Blobs("s3://yard/deleting", s3.meta.endpoint_url, DatabaseBlobs(store))

    async def chunks(count, whole):
        for _ in range(count):
            yield bytes(MIB)
        if not whole:
            raise ConnectionError

    await blobs.put("whole", chunks(1, True))
    with pytest.raises(ConnectionError):
        await blobs.put("broken", chunks(10, False))
    assert stored(s3, "deleting/") and s3.list_multipart_uploads(Bucket="yard").get("Uploads")
    await blobs.delete(["whole", "broken", "unknown"])
    assert not stored(s3, "deleting/") and not s3.list_multipart_uploads(Bucket="yard").get("Uploads")
    assert (await refusal(anext(blobs.get("whole", 0)))).code is Code.DATA_LOSS


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"TASKYARD_ARTIFACT_STORE": "s3://absent"}, "NoSuchBucket"),
        ({"AWS_ACCESS_KEY_ID": "reader"}, "PutObject"),
        ({"AWS_SECRET_ACCESS_KEY": "another"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Unable to locate credentials"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "missing: AWS_SECRET_ACCESS_KEY"),
        ({"AWS_PROFILE": "absent"}, "profile (absent)"),
        ({"TASKYARD_S3_ENDPOINT": "http://127.0.0.1 :9000"}, "Invalid endpoint"),
    ],
)
def test_a_scheduler_that_could_never_store_an_artifact_exits(s3, new_yard, wrong, cause):
    place = {"TASKYARD_ARTIFACT_STORE": "s3://yard", "TASKYARD_S3_ENDPOINT": s3.meta.endpoint_url}
    done = new_yard().cli("scheduler", env=AWS | place | wrong, check=False)
    assert done.returncode == EXIT_MISCONFIGURED and cause in only_line(done)


async def test_requests_carry_no_optional_checksum_and_the_check_leaves_nothing(s3, store):
    blobs, sent = S3Blobs("s3://yard/plain", s3.meta.endpoint_url, DatabaseBlobs(store)), []
    blobs._client.meta.events.register("before-send.s3", lambda request, **_: sent.append(request))
    await blobs.check()
    assert [each.method for each in sent] == ["GET", "PUT", "GET", "DELETE"] and not stored(s3, "plain/")

    async def chunks():
        for _ in range(10):
            yield bytes(MIB)

    await blobs.put("parts", chunks())
    assert not [name for each in sent for name in each.headers if "checksum" in name.lower()]
    await blobs.delete(["parts"])


def test_a_scheduler_starts_while_s3_is_down(new_yard):
    yard = new_yard(artifact_store="s3://yard", s3_endpoint=f"http://127.0.0.1:{free_port()}")
    yard.env |= AWS
    assert "Pending" in yard.start().cli("status").stdout
