"""A stand-in for both CLIs, which cannot stream this fast.

The prompt is a number of events, which is also the answer, or `@repeat N TEXT` for a long answer.
"""

import json
import os
import sys

BATCH = 250
THREAD, TURN = "0199c0de-0000-7000-8000-000000000001", "0199c0de-0000-7000-8000-000000000002"
TEXT = "a few words of the answer, as a model streams them "


def send(times=1, **frame):
    line = json.dumps(frame, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
    for done in range(0, times, BATCH):
        sys.stdout.buffer.write(line * min(BATCH, times - done))
    sys.stdout.buffer.flush()


def codex(frame):
    def notify(method, times=1, **params):
        send(times, method=method, params={"threadId": THREAD, "turnId": TURN, **params})

    params = frame.get("params") or {}
    profile = {"id": params.get("permissions")}
    results = {
        "initialize": {"userAgent": "flood/0.182.0", "codexHome": os.environ["CODEX_HOME"]},
        "account/read": {"account": None, "requiresOpenaiAuth": False},
        "config/read": {"config": {"model_provider": "scripted"}},
        "configRequirements/read": {"requirements": None},
        "model/list": {"data": []},
        "thread/list": {"data": [], "nextCursor": None},
        "thread/start": {
            "thread": {"id": THREAD},
            "model": "m",
            "modelProvider": "scripted",
            "approvalPolicy": params.get("approvalPolicy"),
            "activePermissionProfile": profile,
        },
    }
    if "id" in frame:
        send(id=frame["id"], result=results.get(frame["method"], {}))
    if frame["method"] == "turn/start":
        count = answer = params["input"][0]["text"]
        if answer.startswith("@repeat"):
            _, times, text = answer.split(" ", 2)
            count, answer = 0, text * int(times)
        notify("turn/started", turn={"id": TURN})
        notify("item/agentMessage/delta", int(count), itemId=f"msg_{TURN}", delta=TEXT)
        notify("item/completed", item={"type": "agentMessage", "text": answer})
        notify("turn/completed", turn={"id": TURN, "status": "completed"})


def claude(frame):
    if frame["type"] == "control_request":  # The bridge asks which settings took effect.
        (flag,) = (word for word in sys.argv if word.startswith("--settings="))
        with open(flag.partition("=")[2]) as file:
            settings = json.load(file)
        report = {
            "effective": settings,
            "sources": [{"source": "flagSettings", "settings": settings}],
        }
        reply = {"subtype": "success", "request_id": frame["request_id"], "response": report}
        return send(type="control_response", response=reply)
    count = frame["message"]["content"]
    delta = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": TEXT}}
    send(type="system", subtype="init")
    send(int(count), type="stream_event", event=delta, session_id=THREAD, uuid=TURN)
    send(type="result", subtype="success", result=count)


if __name__ == "__main__":
    if "--version" in sys.argv:
        print("2.1.361")
    else:
        for line in sys.stdin:
            (codex if "app-server" in sys.argv else claude)(json.loads(line))
