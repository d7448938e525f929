"""A mail server on the loopback address, which keeps what Airflow's SMTP notifier sends."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager

SMTP_NOTIFIER = "airflow.providers.smtp.notifications.smtp.SmtpNotifier"


def alerts(key, to="team@localhost"):
    """A line of airflow.yaml."""
    return f"{key}: [{{class: {SMTP_NOTIFIER}, args: {{to: {to}, smtp_conn_id: mail}}}}]\n"


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                message = email.message_from_bytes(data, policy=email.policy.default)
                self.server.inbox.append((message["To"], message["Subject"], message.get_body().get_content()))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def mail_server():
    """Yields the list of (to, subject, body) received, and the variable that makes the connection `mail`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Session) as server:
        server.inbox, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        extra = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@localhost"}
        connection = {"conn_type": "smtp", "host": "127.0.0.1", "port": server.server_address[1], "extra": extra}
        yield server.inbox, {"AIRFLOW_CONN_MAIL": json.dumps(connection)}
        server.shutdown()
