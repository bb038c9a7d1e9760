"""Authentication and TLS, enforced by a proxy because the test clusters have no security plugin."""

import base64
import hashlib
import hmac
import re
import ssl
import subprocess
from urllib.parse import parse_qsl, quote

import pytest

from lab.http_proxy import Response
from .clusters import COPY_LOGS_FLAGS

pytestmark = pytest.mark.xdist_group("reindex")


def require_authorization(proxy, is_authorized):
    proxy.handler = (
        lambda request: request.forward()
        if is_authorized(request)
        else Response.from_json({"error": "unauthorized"}, 401)
    )


def is_signed(request, secret="hush/of+aws"):
    match = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=AKID/(\d+/eu-west-1/es/aws4_request), "
        r"SignedHeaders=(host;x-amz-date;x-amz-security-token), Signature=(\w+)",
        request.headers.get("Authorization", ""),
    )
    if not match:
        return False
    scope, signed_headers, signature = match.groups()
    path, _, query = request.path.partition("?")
    canonical_request = "\n".join(
        [
            request.method,
            quote(path),
            "&".join(f"{key}={quote(value, safe='')}" for key, value in sorted(parse_qsl(query))),
            *(f"{name}:{request.headers[name]}" for name in signed_headers.split(";")),
            "",
            signed_headers,
            hashlib.sha256(request.body).hexdigest(),
        ]
    )
    key = f"AWS4{secret}".encode()
    for part in *scope.split("/"), "\n".join(
        [
            "AWS4-HMAC-SHA256",
            request.headers["x-amz-date"],
            scope,
            hashlib.sha256(canonical_request.encode()).hexdigest(),
        ]
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def test_credentials_are_sent_per_cluster_and_not_stored_in_journal(clusters, start_proxy):
    clusters.create_source_index(10)
    basic_auth_header = "Basic " + base64.b64encode(b"ann:hush of ann").decode()
    require_authorization(
        start_proxy("--source"),
        lambda request: request.headers["Authorization"] == basic_auth_header,
    )
    require_authorization(
        start_proxy("--dest"), lambda request: request.headers["Authorization"] == "ApiKey aHVzaA=="
    )
    clusters.urls["--source"] = clusters.urls["--source"].replace("//", "//ann@")
    password_flags = "--source-password-file", clusters.write_file("hush of ann\r\n", "password")

    assert "returned HTTP 401" in clusters.assert_rejected(*COPY_LOGS_FLAGS, *password_flags)
    assert "must contain only printable ASCII" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, *password_flags, SHUNT_DEST_API_KEY="a\r\nX-Other: b"
    )
    clusters.run_reindex(*COPY_LOGS_FLAGS, *password_flags, SHUNT_DEST_API_KEY="aHVzaA==")

    clusters.assert_copied()
    stored_bytes = b"".join(
        file.read_bytes() for file in clusters.shunt.journal_path.parent.iterdir()
    )
    assert b"ann@" in stored_bytes and b"hush" not in stored_bytes and b"aHVzaA" not in stored_bytes


def test_all_requests_have_valid_aws_signature(clusters, start_proxy):
    clusters.create_source_index(600, shard_count=2, max_result_window=100)
    for flag in clusters.urls:
        require_authorization(start_proxy(flag), is_signed)
    flags = (
        "-i",
        "lo*,-x*",
        "-d",
        "lo*",
        "--unit-size",
        200,
        "--source-aws-region",
        "eu-west-1",
        "--dest-aws-region",
        "eu-west-1",
    )
    aws_environment = {"AWS_ACCESS_KEY_ID": "AKID", "AWS_SESSION_TOKEN": "token"}

    assert "returned HTTP 401" in clusters.assert_rejected(
        *flags, **aws_environment, AWS_SECRET_ACCESS_KEY="wrong"
    )
    clusters.run_reindex(*flags, **aws_environment, AWS_SECRET_ACCESS_KEY="hush/of+aws")
    clusters.assert_copied()


def test_private_ca_is_trusted_only_with_ca_file(clusters, start_proxy, tmp_path):
    clusters.create_source_index(10)
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out ca -subj /CN=lab"
        " -addext subjectAltName=IP:127.0.0.1".split(),
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    start_proxy("--dest", tls_context)

    assert "--ca-file" in clusters.assert_rejected(*COPY_LOGS_FLAGS)
    clusters.run_reindex(*COPY_LOGS_FLAGS, "--dest-ca-file", tmp_path / "ca")
    clusters.assert_copied()
