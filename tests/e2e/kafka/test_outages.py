"""Brokers that fail, and topics that are not there."""

from harness.kafka import FETCH, Message, MockCluster
from harness.kafka_flow import Bus

NOT_LEADER, REQUEST_TIMED_OUT, TOPIC_AUTHORIZATION_FAILED, CUT_CONNECTION = 6, 7, 29, -195


def test_a_broker_that_is_down_fails_the_flow_which_recovers_by_itself(bus, mock):
    bus.source |= {"socket.timeout.ms": 1100, "reconnect.backoff.max.ms": 200}
    bus.define("id INT")
    bus.send({"id": 1})
    with bus.project.running():
        bus.await_ids(1)
        with mock.outage():
            assert mock.servers in bus.await_state("FAILED")["error"]
        bus.send({"id": 2})
        bus.await_ids(1, 2)
        assert mock.servers in bus.await_state("RUNNING")["last_error"]


def test_failed_fetches_and_a_new_leader_lose_and_repeat_nothing(project, mock):
    with MockCluster(brokers=2) as pair:
        bus = Bus(project, pair.topic(2))
        for partition in (0, 1):
            pair.lead(bus.topic.name, partition, partition + 1)
        bus.define("id INT")
        bus.send({"id": 1}, Message({"id": 2}, partition=1))
        with project.running():
            bus.await_ids(1, 2)
            pair.fail_requests(FETCH, NOT_LEADER, REQUEST_TIMED_OUT, CUT_CONNECTION)
            bus.send({"id": 3}, Message({"id": 4}, partition=1))
            bus.await_ids(1, 2, 3, 4)
            pair.lead(bus.topic.name, 1, 1)
            with pair.outage(2):
                bus.send({"id": 5}, Message({"id": 6}, partition=1))
                bus.await_ids(1, 2, 3, 4, 5, 6)


def test_a_broker_that_advertises_a_dead_address_is_not_taken_for_an_empty_one(bus, mock, closed_port):
    bus.source["socket.timeout.ms"] = 1100
    bus.define("id INT")
    bus.send({"id": 1})
    mock.advertise(closed_port)
    assert f"127.0.0.1:{closed_port}" in bus.project.weir("check", status=1).stderr


def test_a_missing_topic_is_named_and_not_created(bus):
    misspelt = bus.topic.name + "s"
    bus.define("id INT", options={"kafka.topic.name": misspelt})
    assert misspelt in bus.project.weir("check", status=1).stderr
    assert misspelt in bus.failure()
    with bus.topic.consumer() as (consumer, _):
        assert misspelt not in consumer.topics()


def test_a_topic_that_may_not_be_read_says_so(bus, mock):
    bus.define("id INT")
    bus.project.weir("check")
    mock.fail_topic(bus.topic.name, TOPIC_AUTHORIZATION_FAILED)
    said = bus.project.weir("check", status=1).stderr
    assert bus.topic.name in said and "authoriz" in said.lower()
