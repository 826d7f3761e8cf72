"""Throwaway credentials, made with the openssl command: a certificate, and an OIDC issuer with one token."""

import base64
import functools
import http.server
import json
import subprocess
import threading
import time
from pathlib import Path

from processes import Site

AUDIENCE = "legate"


def openssl(folder: Path, arguments: str, given: bytes = b"") -> bytes:
    finished = subprocess.run(["openssl", *arguments.split()], cwd=folder, input=given, capture_output=True)
    if finished.returncode:
        raise SystemExit(f"openssl {arguments}: {finished.stderr.decode()}")
    return finished.stdout


def certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed P-256 certificate for 127.0.0.1, and its key."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    uses = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    openssl(folder, f"req -x509 {key} -subj /CN=bench {uses} -out cert.pem")
    return folder / "cert.pem", folder / "key.pem"


def issuer(site: Site, subject: str) -> tuple[str, str]:
    """Serves an issuer's discovery document and keys. Returns its URL, and an RS256 token for `subject`."""
    public = site.home / "issuer"
    (public / ".well-known").mkdir(parents=True)
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(QuietFiles, directory=str(public)))
    site.stack.enter_context(server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    site.stack.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}"

    openssl(site.home, "genrsa -out issuer.pem 2048")
    modulus = bytes.fromhex(openssl(site.home, "rsa -in issuer.pem -noout -modulus").decode().partition("=")[2])
    key = {"kty": "RSA", "kid": "bench", "n": base64url(modulus), "e": "AQAB"}
    (public / "jwks").write_text(json.dumps({"keys": [key]}))
    (public / ".well-known/openid-configuration").write_text(json.dumps({"issuer": url, "jwks_uri": f"{url}/jwks"}))

    claims = {"iss": url, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 86400}
    signed = ".".join(base64url(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "bench"}, claims))
    return url, f"{signed}.{base64url(openssl(site.home, 'dgst -sha256 -sign issuer.pem', signed.encode()))}"


def base64url(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass
