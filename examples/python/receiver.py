"""Receives Quorate's webhooks on loopback, and prints each one whose signature holds.

pip install standardwebhooks
WEBHOOK_SECRET=whsec_... python3 receiver.py 9000
"""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

WEBHOOK = Webhook(os.environ["WEBHOOK_SECRET"])
MAX_BODY_BYTES = 1 << 20


class Receiver(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        try:
            length = int(self.headers.get("Content-Length", "0"))
            body = self.rfile.read(length) if 0 <= length <= MAX_BODY_BYTES else b""
            event = WEBHOOK.verify(body, dict(self.headers))
        except (WebhookVerificationError, ValueError):
            self.send_response(HTTPStatus.BAD_REQUEST)
        else:
            # An event can come twice. Its id is the same each time.
            print(json.dumps({"id": self.headers["webhook-id"], "event": event}), flush=True)
            self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
