"""The clouds' metadata services, on loopback. Each first gives its false alarms, one a request,
then says that all is well until `announced` is set."""

import json
import threading
from email.utils import formatdate
from time import time

from loopback import LoopbackServer, QuietHandler

FIRMWARE = {
    "aws": ("sys_vendor", "Amazon EC2"),
    "gcp": ("product_name", "Google Compute Engine"),
    "azure": ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
}


def machine_in(work, cloud):
    """The environment of a job whose /sys is that cloud's."""
    name, value = FIRMWARE[cloud]
    work.write(f"sys/class/dmi/id/{name}", f"{value}\n")
    return {"DPTRAIN_FAKE_SYS": work.path / "sys"}


class Handler(QuietHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, body = self.server.answer(self.command, self.path, self.headers)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", body)
        self.end_headers()
        self.wfile.write(body.encode())

    do_PUT = do_GET


class Service(LoopbackServer):
    """By itself, one that refuses everything."""

    is_spot = True

    def __init__(self, false_alarms=()):
        super().__init__(Handler)
        self.false_alarms = list(false_alarms)
        self.announced, self.delivered = threading.Event(), threading.Event()

    def __exit__(self, *exception):
        self.announced.set()
        super().__exit__(*exception)

    def settings(self, cloud=None):
        return f"preemption.notice={cloud or self.cloud}", f"preemption.endpoint={self.address}"

    def count(self, part):
        return sum(part in path for path in self.requests)

    def answer(self, method, path, headers):
        return 403, ""

    def next_answer(self, calm, notice):
        if self.false_alarms:
            return self.false_alarms.pop(0)
        if not self.announced.is_set():
            return calm
        self.delivered.set()
        return notice


class Aws(Service):
    cloud = "aws"
    NOTICE = json.dumps({"action": "terminate", "time": "2031-05-06T07:08:09Z"})

    def __init__(self, false_alarms=(), at_risk=False):
        super().__init__(false_alarms)
        self.at_risk = at_risk
        self.token = None

    def answer(self, method, path, headers):
        if path == "/latest/api/token":
            lifetime = int(headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0))
            if method != "PUT" or not 1 <= lifetime <= 21600:
                return 400, ""
            self.token = f"token-{len(self.requests)}=="
            return 200, self.token
        if not self.token or headers["X-aws-ec2-metadata-token"] != self.token:
            return 401, ""
        if path == "/latest/meta-data/events/recommendations/rebalance" and self.at_risk:
            return 200, json.dumps({"noticeTime": "2031-05-06T07:00:00Z"})
        if path == "/latest/meta-data/instance-life-cycle":
            return 200, "spot" if self.is_spot else "on-demand"
        if path != "/latest/meta-data/spot/instance-action":
            return 404, ""
        status, body = self.next_answer((404, ""), (200, self.NOTICE))
        if status == 401:
            self.token = None
        return status, body


class Gcp(Service):
    cloud = "gcp"
    maintenance = "NONE"

    def answer(self, method, path, headers):
        resource, _, query = path.partition("?")
        if headers["Metadata-Flavor"] != "Google":
            return 403, ""
        if resource == "/computeMetadata/v1/instance/maintenance-event":
            return 200, self.maintenance
        if resource == "/computeMetadata/v1/instance/scheduling/preemptible":
            return 200, "TRUE" if self.is_spot else "FALSE"
        if resource != "/computeMetadata/v1/instance/preempted":
            return 404, ""
        if "wait_for_change=true" in query and not self.false_alarms:
            if self.announced.is_set():  # The change came too early for this request to see.
                return 200, "FALSE"
            self.announced.wait(int(query.partition("timeout_sec=")[2]))
        return self.next_answer((200, "FALSE"), (200, "TRUE"))


class Azure(Service):
    cloud = "azure"
    NAME = "trainers_1"

    def __init__(self, false_alarms=(), event="Preempt", name=NAME, switch_on_time=0):
        super().__init__(false_alarms)
        self.notice = self.document(self.event(event, "trainers_0", name))
        self.tells_name = name == self.NAME
        self.switch_on_time = switch_on_time
        self.requests_while_switching_on = None

    @staticmethod
    def event(kind, *machines, after=30):
        return {
            "EventId": "602d9444",
            "EventType": kind,
            "EventStatus": "Scheduled",
            "Resources": machines,
            "NotBefore": formatdate(time() + after, usegmt=True),
        }

    @staticmethod
    def document(*events):
        return 200, json.dumps({"DocumentIncarnation": 1, "Events": events})

    def answer(self, method, path, headers):
        if headers["Metadata"] != "true":
            return 400, ""
        if path.startswith("/metadata/instance/compute/name?") and self.tells_name:
            return 200, self.NAME
        if path.startswith("/metadata/instance/compute/priority?"):
            return 200, "Spot" if self.is_spot else "Regular"
        if path != "/metadata/scheduledevents?api-version=2020-07-01":
            return 404, ""
        if self.count("scheduledevents") == 1:
            self.announced.wait(self.switch_on_time)
            self.requests_while_switching_on = self.count("scheduledevents")
        return self.next_answer(self.document(), self.notice)
