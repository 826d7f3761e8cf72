"""Notices by email, to a real SMTP server."""

import contextlib
import email
import email.policy
import queue
import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from harness import LEGATE, Gateway, reserve_port, start, wait_for

CONFIG = """
server = {{ listen = "127.0.0.1:{port}", admin_listen = "127.0.0.1:{admin_port}" }}

[agents."acme/front"]
url = "http://127.0.0.1:{agent_port}"
inbound = ["acme/*"]
escalate = [{{ keywords = ["human"], to = "email" }}]

[channels.email."acme/support"]
to = ["gone@acme.example", "Support <support@acme.example>"]
from = "Legate <legate@acme.example>"
smtp = "{scheme}://localhost:{smtp_port}"
"""
SIGN_IN = 'ca = "ca.pem"\nuser = "legate"\npassword = { file = "password" }\n'
HOSTILE = "A human, bitte schön\r\nBcc: thief@evil.example\r\n.\r\nQUIT\r\n<b>now</b>"


class Mailbox:
    def __init__(self, refusals):
        self.refusals, self.mail = list(refusals), queue.Queue()

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if self.refusals:
            return self.refusals.pop(0)
        self.mail.put((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


def check_password(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"legate", b"open sesame"), handled=False)


@contextlib.contextmanager
def serving(folder, security, refusals=()):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "password").write_text("open sesame\n")
    options = {
        "plain": {},
        "stripped": {"authenticator": check_password, "auth_require_tls": False},
        "starttls": {"authenticator": check_password, "auth_required": True, "tls_context": tls},
        "smtps": {"authenticator": check_password, "auth_require_tls": False, "ssl_context": tls},
    }[security]
    with contextlib.ExitStack() as stack:
        ports = {name: reserve_port(stack) for name in ["port", "admin_port", "agent_port", "smtp_port"]}
        mailbox = Mailbox(refusals)
        server = Controller(mailbox, hostname="127.0.0.1", port=ports["smtp_port"], **options)
        server.start()
        stack.callback(server.stop)
        config = CONFIG.format(scheme="smtps" if security == "smtps" else "smtp", **ports)
        (folder / "legate.toml").write_text(config + (SIGN_IN if options else ""))
        # Entered before the gateway starts, so that it is left after the gateway has ended the calls that wait.
        pool = stack.enter_context(ThreadPoolExecutor())
        wait_for(start(stack, [LEGATE, "serve"], folder), ports["admin_port"])
        gateway = Gateway(folder, f"http://127.0.0.1:{ports['port']}")
        gateway.key = gateway.command("key", "create", "acme/app")
        yield gateway, mailbox.mail, pool.submit(gateway.send, "front", HOSTILE)


@pytest.mark.parametrize("security", ["plain", "starttls", "smtps"])
def test_a_notice_is_plain_text_and_is_answered_by_its_link(tmp_path, security):
    with serving(tmp_path, security, ["451 Try again later"]) as (_, mail, call):
        recipients, notice = mail.get(timeout=30)
        assert recipients == ["support@acme.example"]
        assert notice["Subject"].startswith("acme/app needs a person at acme/front")
        assert (notice.get_content_type(), notice["Bcc"]) == ("text/plain", None)
        text = notice.get_content().replace("\r\n", "\n")
        assert "caller: " + HOSTILE.replace("\r\n", "\n    ") in text

        link = re.search(r"http://\S+", text).group()
        assert httpx.post(link, data={"text": "Sam here"}, follow_redirects=True).status_code == 200
        assert call.result().json()["task"]["status"]["message"]["parts"] == [{"text": "Sam here"}]
        assert mail.empty()


@pytest.mark.parametrize(
    ("security", "refusals", "listed"), [("stripped", [], "STARTTLS"), ("plain", ["554 Not wanted"], "given up")]
)
def test_the_operator_sees_why_a_notice_was_not_sent(tmp_path, security, refusals, listed):
    with serving(tmp_path, security, refusals) as (gateway, mail, _):
        deadline = time.monotonic() + 30
        while listed not in (failed := gateway.command("push", "list")):
            assert time.monotonic() < deadline, failed
            time.sleep(0.1)
        assert mail.empty()
        assert "acme/support" in gateway.command("inbox")
