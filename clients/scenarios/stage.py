"""Runs a scenario for several clients at once, so that one fault of the cluster serves them all."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from drivers import Driver, Json
from nodes import Cluster, Node, wait_for
from play import Play, fill


class Stage:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.drivers: dict[str, Driver] = {}
        self.passed: list[Play] = []

    def run(self, scenario: Json, clients: list[str]) -> dict[str, BaseException]:
        """Gives the failure of each client that had one."""
        leader = self.cluster.leader()
        nodes = sorted(self.cluster.nodes, key=lambda node: node is not leader)
        if scenario.get("first") == "follower":
            nodes.reverse()
        addresses, is_relayed = [node.address for node in nodes], scenario.get("relayed", False)
        plays = {client: Play(self.cluster, addresses, is_relayed) for client in clients}
        failures: dict[str, BaseException] = {}

        def each(act: Callable[[str], None]) -> None:
            with ThreadPoolExecutor(len(clients)) as threads:
                acts = {it: threads.submit(act, it) for it in clients if it not in failures}
            failures.update({it: error for it in acts if (error := acts[it].exception())})

        def take(steps: list[Json]) -> None:
            def act(client: str) -> None:
                for step in steps:
                    plays[client].take(step)

            each(act)

        each(lambda client: self.begin(client, plays[client], scenario.get("environment")))
        for is_shared, steps in groupby(scenario["steps"], lambda step: "cluster" in step):
            if is_shared:
                for step in steps:
                    self.strike(step["cluster"], nodes)
            else:
                take(list(steps))
        self.cluster.heal()
        each(lambda client: plays[client].judge())
        for client, play in plays.items():
            play.close()
            if client in failures:
                self.dismiss(client)
            else:
                self.passed.append(play)
                if "environment" in scenario:
                    self.drivers.pop(client).end()
        return failures

    def begin(self, client: str, play: Play, environment: Json | None) -> None:
        if client in self.drivers and (environment or not self.drivers[client].is_running):
            self.drivers.pop(client).end()
        if client not in self.drivers:
            self.drivers[client] = Driver(client, fill(environment or {}, play.variables))
        play.begin(self.drivers[client])

    def strike(self, fault: str, nodes: list[Node]) -> None:
        """`nodes` are in the order in which the clients were given them."""
        match fault:
            case "kill the first":
                nodes[0].kill()
            case "pause the first":
                nodes[0].pause()
            case "kill the others":
                for node in nodes[1:]:
                    node.kill()
                wait_for("the quorum's loss to be known", lambda: nodes[0].view() is None)
            case "heal":
                self.cluster.heal()
            case _:
                raise ValueError(f"unknown fault {fault}")

    def dismiss(self, client: str) -> None:
        if driver := self.drivers.pop(client, None):
            print(f"{client}'s stderr:\n{driver.stderr()}")
            driver.kill()

    def close(self) -> None:
        """Ends the drivers, and audits every account again, for what came late."""
        try:
            for driver in self.drivers.values():
                driver.end()
        finally:
            for driver in self.drivers.values():
                driver.kill()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(Play.audit, self.passed))
