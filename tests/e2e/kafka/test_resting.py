"""Many idle flows close their clients, and one lookout watches their topics."""

from contextlib import suppress
from pathlib import Path

from harness.kafka import Message
from harness.kafka_flow import Bus
from harness.kafka_proxy import Proxy
from harness.project import wait_until


def clients(server):
    names = []
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names.count("rdk:main")


def define_crowd(bus, quiet):
    """Beside `orders`, `twin` reads its topic, and eight flows read one where nothing happens."""
    topics = {"twin": bus.topic} | {f"quiet_{number}": quiet for number in range(8)}
    flows = (
        f"CREATE FLOW {name} SOURCE = 'bus' WITH 'kafka.topic.name' = '{topic.name}';"
        for name, topic in topics.items()
    )
    bus.define("id INT", also="".join(flows))


def await_rest(server):
    wait_until(lambda: clients(server) == 1, "only the lookout has a client")


def test_a_message_wakes_just_the_flows_of_its_topic(bus, cluster):
    define_crowd(bus, cluster.topic())
    bus.send({"id": 1})
    with bus.topic.transaction(Message({"id": 2}, partition=1)):
        pass
    with bus.project.running() as server:
        bus.await_ids(1, 2)
        await_rest(server)
        bus.send({"id": 3}, Message({"id": 4}, partition=2))
        bus.await_ids(1, 2, 3, 4)
        wait_until(lambda: bus.ids("twin") == [1, 2, 3, 4], "the twin has them too")
        assert clients(server) <= 3
        wait_until(lambda: bus.topic.committed("weir-orders") == bus.topic.ends(), "the group is told")
        await_rest(server)
        bus.alter("STATE = PAUSE")
        bus.send({"id": 5})
        wait_until(lambda: 5 in bus.ids("twin"), "the twin goes on")
        assert bus.ids() == [1, 2, 3, 4]
        bus.alter("STATE = RESUME")
        bus.await_ids(1, 2, 3, 4, 5)


def test_a_resting_flow_notices_a_new_partition_and_an_outage(project, mock):
    bus = Bus(project, mock.topic(2))
    with Proxy(mock.servers) as proxy:
        proxy.partitions = 1
        bus.source |= {"bootstrap.servers": proxy.servers, "reconnect.backoff.max.ms": 200}
        define_crowd(bus, mock.topic())
        bus.send({"id": 1}, Message({"id": 2}, partition=1))
        with project.running() as server:
            bus.await_ids(1)
            await_rest(server)
            proxy.partitions = 2
            bus.await_ids(1, 2)
            await_rest(server)
            with mock.outage():
                bus.await_state("FAILED")
            bus.send({"id": 3})
            bus.await_ids(1, 2, 3)
