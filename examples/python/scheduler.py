#!/usr/bin/env python3
"""Usage: scheduler.py HOST:PORT COUNT COMMAND. Runs copies of a shell command, through changes of leader."""

import json
import sys
import time
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

Message = dict[str, Any]
FRAMEWORK = {"name": "python", "user": "", "failover_timeout": 30, "capabilities": [{"type": "PARTITION_AWARE"}]}
NEED = {"cpus": 0.1, "mem": 32}
RESOURCES = [{"name": name, "type": "SCALAR", "scalar": {"value": amount}} for name, amount in NEED.items()]
NEVER_STARTED = {"TASK_DROPPED", "TASK_UNKNOWN"}
ENDED = {"TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_GONE", "TASK_GONE_BY_OPERATOR"}


class Scheduler:
    def __init__(self, master: str, count: int, command: str) -> None:
        self.master, self.command, self.stream_id, self.failed = master, command, "", False
        self.framework_id: Message | None = None
        self.waiting = [f"task-{i}" for i in range(count)]
        self.launched: set[str] = set()

    def call(self, kind: str, **payload: object) -> HTTPResponse:
        stream = {} if kind == "SUBSCRIBE" else {"Mesos-Stream-Id": self.stream_id}
        body = json.dumps({"type": kind, "framework_id": self.framework_id, kind.lower(): payload})
        connection = HTTPConnection(self.master, timeout=60)  # Four missed heartbeats.
        connection.request("POST", "/api/v1/scheduler", body, {"Content-Type": "application/json", **stream})
        answer = connection.getresponse()
        if answer.status == 503 or (answer.status == 403 and stream):  # The leader is changing, or has changed.
            raise ConnectionError(answer.read().decode())
        if answer.status not in (200, 202):
            sys.exit(f"{kind}: {answer.status} {answer.read().decode()}")
        return answer

    def answer(self, offer: Message) -> None:
        offered = {r["name"]: r["scalar"]["value"] for r in offer["resources"] if r["type"] == "SCALAR"}
        fits = min(int(offered.get(name, 0) / amount) for name, amount in NEED.items())
        names, self.waiting = self.waiting[:fits], self.waiting[fits:]
        self.launched.update(names)
        shared = {"agent_id": offer["agent_id"], "resources": RESOURCES, "command": {"value": self.command}}
        tasks = [{"name": name, "task_id": {"value": name}, **shared} for name in names]
        if tasks:
            launch = {"type": "LAUNCH", "launch": {"task_infos": tasks}}
            self.call("ACCEPT", offer_ids=[offer["id"]], operations=[launch])
        else:
            self.call("DECLINE", offer_ids=[offer["id"]])

    def update(self, status: Message) -> None:
        name, state = status["task_id"]["value"], status["state"]
        if name in self.launched and state in NEVER_STARTED:
            self.launched.remove(name)
            self.waiting.append(name)
        elif name in self.launched and state in ENDED:
            self.launched.remove(name)
            self.failed |= state != "TASK_FINISHED"
            print(name, state, status.get("message", ""), flush=True)
        if "uuid" in status:
            self.call("ACKNOWLEDGE", agent_id=status["agent_id"], task_id=status["task_id"], uuid=status["uuid"])

    def follow(self) -> None:
        stream = self.call("SUBSCRIBE", framework_info={"id": self.framework_id, **FRAMEWORK})
        self.stream_id = stream.headers["Mesos-Stream-Id"]
        while self.waiting or self.launched:
            if not (length := stream.readline()):
                raise ConnectionError("the stream ended")
            match json.loads(stream.read(int(length))):
                case {"subscribed": {"framework_id": framework_id}}:
                    self.framework_id = framework_id
                    self.call("RECONCILE", tasks=[{"task_id": {"value": name}} for name in self.launched])
                case {"offers": {"offers": offers}}:
                    for offer in offers:
                        self.answer(offer)
                case {"update": {"status": status}}:
                    self.update(status)
                case {"error": {"message": message}}:
                    sys.exit(message)
        self.call("TEARDOWN")

    def run(self) -> int:
        while self.waiting or self.launched:
            try:
                self.follow()
            except (OSError, HTTPException) as error:
                print("subscribing again:", error, file=sys.stderr)
                time.sleep(1)
        return int(self.failed)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(Scheduler(sys.argv[1], int(sys.argv[2]), sys.argv[3]).run())
