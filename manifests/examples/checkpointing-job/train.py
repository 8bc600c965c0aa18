"""A stand-in for a training loop, which shows what a job can do with the annotations of pod-info-controller."""

import json
import os
import socket
import time
from pathlib import Path

INDEX = int(os.environ["JOB_COMPLETION_INDEX"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
POD_IP = os.environ["POD_IP"]
FIRST_POD = os.environ["FIRST_POD"]
NODE_INFO_DIR = Path(os.environ["NODE_INFO_DIR"])
CHECKPOINT_DIR = Path(os.environ["CHECKPOINT_DIR"])
STEPS = int(os.environ.get("STEPS", "600"))
PORT = 29400
# How long before the Node's end to write the checkpoint. It must cover the writing, and the kubelet's delay.
LEAD_SECONDS = 15 * 60
# How long to wait for the annotations. Without them the job still runs, in the order of its indexes.
PATH_WAIT_SECONDS = 120


def node_info(name: str) -> str:
    """Returns the annotation's present value. The file of one that is absent is empty."""
    return (NODE_INFO_DIR / name).read_text().strip()


def wait_for_path() -> str:
    deadline = time.monotonic() + PATH_WAIT_SECONDS
    while not node_info("path") and time.monotonic() < deadline:
        time.sleep(1)
    return node_info("path")


def hand_out_ranks(own_path: str) -> int:
    """Collects every pod's path. Sorting by path gives neighbouring ranks to pods that share a switch."""
    places = [(own_path, INDEX)]
    connections = {}
    with socket.create_server((POD_IP, PORT)) as server:
        while len(places) < WORLD_SIZE:
            connection, _ = server.accept()
            path, index = json.loads(connection.makefile().readline())
            places.append((path, index))
            connections[index] = connection
    ranks = {index: rank for rank, (_, index) in enumerate(sorted(places))}
    for index, connection in connections.items():
        with connection:
            connection.sendall(f"{ranks[index]}\n".encode())
    return ranks[INDEX]


def ask_for_rank(own_path: str) -> int:
    while True:
        try:
            with socket.create_connection((FIRST_POD, PORT)) as connection:
                connection.sendall(f"{json.dumps([own_path, INDEX])}\n".encode())
                return int(connection.makefile().readline())
        except OSError:
            time.sleep(1)


def reason_to_checkpoint() -> str:
    """Returns why this Node may soon be lost, or an empty text."""
    if faults := node_info("faults"):
        return f"the Node has {faults}"
    until = node_info("available-until")
    if until and int(until) - time.time() < LEAD_SECONDS:
        return f"the Node is available only until {time.ctime(int(until))}"
    return ""


def main() -> None:
    path = wait_for_path()
    rank = hand_out_ranks(path) if INDEX == 0 else ask_for_rank(path)
    print(f"pod {INDEX} at {path or 'an unknown place'} has rank {rank}")

    last_reason = ""
    for step in range(STEPS):
        time.sleep(1)  # A real job trains here, and has all its ranks checkpoint when one of them has a reason.
        reason = reason_to_checkpoint()
        if reason and reason != last_reason:
            (CHECKPOINT_DIR / f"rank-{rank}.json").write_text(json.dumps({"step": step}))
            print(f"wrote a checkpoint at step {step}, since {reason}")
        last_reason = reason


main()
