"""Chromium on a local file, driven through its debugging pipe. No port is opened."""

import json
import shutil
import subprocess
import threading
from dataclasses import dataclass, field

import pytest

_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
_ON_PIPES_3_AND_4 = 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1 </dev/null'
_PATIENCE_SECONDS = 90


@dataclass
class Visit:
    requests: list = field(default_factory=list)
    console: list = field(default_factory=list)
    values: list = field(default_factory=list)


def visit(page, expression, widths=(1200,)):
    """Load a page at each width, and evaluate an expression in it."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = ["sh", "-c", _ON_PIPES_3_AND_4, "sh", program, *_FLAGS, profile]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            return _Tab(process).load(page, expression, widths)
        finally:
            watchdog.cancel()
            process.terminate()


class _Tab:
    def __init__(self, process):
        self.process, self.unread, self.session, self.visit = process, b"", {}, Visit()
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)

    def load(self, page, expression, widths):
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")
        for width in widths:
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            self.call("Emulation.setDeviceMetricsOverride", **size)
            self.call("Page.navigate", url=page.as_uri())
            while self.evaluate("location.protocol + document.readyState") != "file:complete":
                pass
            self.visit.values.append(self.evaluate(expression))
        return self.visit

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer["result"]["value"]

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            if message["method"] == "Network.requestWillBeSent":
                self.visit.requests.append(message["params"]["request"]["url"])
            elif message["method"].endswith(("entryAdded", "consoleAPICalled", "exceptionThrown")):
                self.visit.console.append(message["params"])
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium stopped"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)
