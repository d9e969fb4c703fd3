"""One job whose workers, coordinator and database are killed, frozen and partitioned.

Every host is a network namespace with a private directory, on a bridge that is itself in a
namespace, so no traffic leaves them.
"""

import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import BIN_DIRECTORY, ensure_mongod, make_frame, wait_until

PREFIX = f"chaos{os.getpid()}"
SUBNET = "10.77.0"
WORKER_COUNT = 8
STOCK_WORKER_COUNT = 2
SECONDS_BETWEEN_FAULTS = 2  # at a higher rate, the hosts spend their time restarting
LONGEST_FAULT_SECONDS = 14  # longer than a lease
COMPLETION_TIMEOUT_SECONDS = 900
STOCK_WORKER_COMMAND = [
    "hyperopt-mongo-worker",
    "--mongo",
    "DISTOPT_MONGO",
    "--no-subprocesses",
    "--reserve-timeout=0",
]


def run_ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Host:
    def __init__(self, number, command, directory, has_persistent_disk=False):
        self.name = f"{PREFIX}-{number}"
        self.link = f"port{number}"
        self.command = command
        self.directory = directory / self.name
        self.log = directory / f"{self.name}.log"
        self.has_persistent_disk = has_persistent_disk
        self.process = None
        self.environment = {}
        self.directory.mkdir()
        run_ip("netns", "add", self.name)
        peer = ["peer", "eth0", "netns", self.name]
        run_ip("-n", PREFIX, "link", "add", self.link, "type", "veth", *peer)
        run_ip("-n", self.name, "addr", "add", f"{SUBNET}.{number}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            run_ip("-n", self.name, "link", "set", device, "up")
        self.connect()

    def start_process(self, command, **streams):
        steps = [f"hostname {self.name}"]
        if not self.has_persistent_disk:
            steps.append(f"mount -t tmpfs none {self.directory}")
        steps.append(f"cd {self.directory}")
        steps.append(f"exec {BIN_DIRECTORY}/{shlex.join(map(str, command))}")
        script = " && ".join(steps)
        directory_variables = dict.fromkeys(("DISTOPT_HOME", "DISTOPT_CACHE"), str(self.directory))
        return subprocess.Popen(
            ["ip", "netns", "exec", self.name, "unshare", "--uts", "sh", "-c", script],
            env={**os.environ, **directory_variables, **self.environment},
            **streams,
        )

    def run_json(self, *command):
        process = self.start_process(
            ["distopt", *command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        return json.loads(process.communicate()[0] or "null")

    def start(self):
        with self.log.open("a") as log:
            self.process = self.start_process(self.command, stdout=log, stderr=log)

    def send_signal(self, signal_number):
        """Signal every process in the host's namespace, all of which this script started."""
        listing = subprocess.run(
            ["ip", "netns", "pids", self.name], capture_output=True, check=True
        )
        for pid in map(int, listing.stdout.split()):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).send_signal(signal_number)

    def connect(self):
        run_ip("-n", PREFIX, "link", "set", self.link, "master", "bridge", "up")

    def inject_fault(self, fault):
        """Start `fault`, and return a function that ends it."""
        if fault == "partition":
            run_ip("-n", PREFIX, "link", "set", self.link, "nomaster")
            return self.connect
        self.send_signal(signal.SIGSTOP)
        if fault == "freeze":
            return lambda: self.send_signal(signal.SIGCONT)
        self.send_signal(signal.SIGKILL)
        self.process.wait()
        return self.start


def find_coordinator_host(hosts):
    """Return the host that most recently logged that it coordinates the job."""
    lines = [
        (line, host)
        for host in hosts
        for line in host.log.read_text().splitlines()
        if "Coordinating '" in line
    ]
    return max(lines, key=lambda pair: pair[0])[1] if lines else hosts[0]


def inject_faults(server, others, client, args):
    rng = random.Random(args.seed)
    active_faults = {}  # by host: the fault's end time, and the function that ends it
    counts = Counter()

    def recover_hosts(now):
        for host, (end_time, end_fault) in list(active_faults.items()):
            if end_time <= now:
                del active_faults[host]
                end_fault()
        for host in {server, *others} - active_faults.keys():
            if host.process.poll() is not None:  # a stock worker exits when it loses its database
                host.start()

    while counts.total() < args.faults:
        time.sleep(SECONDS_BETWEEN_FAULTS)
        recover_hosts(time.monotonic())
        role = rng.choices(["worker", "coordinator", "database"], [78, 11, 11])[0]
        host = rng.choice(others[:WORKER_COUNT])
        if role == "database":
            host = server
        elif role == "coordinator":
            host = find_coordinator_host([server, *others])
        if host not in active_faults:
            fault = rng.choice(["kill", "freeze", "partition"])
            duration_seconds = rng.choice([1, 1, 3, 6, LONGEST_FAULT_SECONDS])
            active_faults[host] = time.monotonic() + duration_seconds, host.inject_fault(fault)
            counts[f"{role} {fault}"] += 1
        if counts.total() == args.faults // 2 and args.outage:
            recover_hosts(float("inf"))
            restart = server.inject_fault("kill")
            time.sleep(args.outage)
            restart()
            counts[f"database down for {args.outage} s"] += 1
    recover_hosts(float("inf"))
    report = wait_until(lambda: client.run_json("report"))
    print(
        f"Faults: {dict(sorted(counts.items()))}\nAfter the last: {report['state']}, "
        f"{report['trials']}"
    )
    assert report["state"] != "finished", "the job ended before the faults did; use more --trials"
    assert report["trials"]["done"], "no trial ended between the faults; use an idle machine"

    def has_ended():
        time.sleep(5)
        recover_hosts(0)
        return (client.run_json("report") or {}).get("state") in ("finished", "failed")

    wait_until(has_ended, COMPLETION_TIMEOUT_SECONDS)


def check_trials(args):
    os.environ["PATH"] += f"{os.pathsep}{ensure_mongod().parent}"  # the hosts cannot download it
    hosts = []
    directory = Path(tempfile.mkdtemp(prefix="chaos"))
    start_time = time.monotonic()
    run_ip("netns", "add", PREFIX)
    try:
        run_ip("-n", PREFIX, "link", "add", "bridge", "up", "type", "bridge")
        commands = [
            ["distopt", "server"],
            [],  # the client
            *[["distopt", "worker", "--processes", 1]] * (WORKER_COUNT - STOCK_WORKER_COUNT),
        ]
        commands += [STOCK_WORKER_COMMAND] * STOCK_WORKER_COUNT + [["distopt", "coordinator"]]
        for number, command in enumerate(commands, 1):
            hosts.append(Host(number, command, directory, has_persistent_disk=number <= 2))
        server, client, *others = hosts
        server.start()
        match = wait_until(lambda: re.search(r"^DISTOPT_MONGO=.*", server.log.read_text(), re.M))
        address = shlex.split(match[0])[0].partition("=")[2]
        for host in hosts[1:]:
            host.environment = {"DISTOPT_MONGO": address}
        make_frame(row_count=1000).to_csv(client.directory / "chaos.csv", index=False)
        flags = "--target y --folds 3 --param num_iterations=60 --algo random --no-racing --detach"
        client.run_json("submit", "chaos.csv", "--trials", args.trials, *flags.split())
        for host in others:
            host.start()
        inject_faults(server, others, client, args)

        report = client.run_json("report")
        trials = client.run_json("trials")
        retried_count = sum(trial["attempts"] > 1 for trial in trials)
        print(
            f"{report['state']} in {time.monotonic() - start_time:.0f} s: {report['trials']}; "
            f"{retried_count} ran again"
        )
        assert report["state"] == "finished"
        assert [trial["trial"] for trial in trials] == list(range(1, args.trials + 1))
        assert all(trial["state"] in ("done", "pruned") for trial in trials)
        assert len({json.dumps([t["params"], t["schedule"]]) for t in trials}) == args.trials
        print(f"Exactly {args.trials:,} results: none lost, duplicated or stuck.")
    finally:
        for host in hosts:
            host.send_signal(signal.SIGKILL)
            run_ip("netns", "delete", host.name)
        run_ip("netns", "delete", PREFIX)
        print(f"The hosts' logs are in {directory}")
