"""The schema registry: subjects, contexts, references and outages."""

from harness.kafka_registry import record
from harness.project import wait_until


def test_ids_are_looked_up_in_the_context_of_the_subject(bus, registry, register):
    decoy = register(record(id="int", wrong="string"))
    money = registry.register(":.prod-us:shop/money", record("shop.Money", cents="long", currency="string"))
    registry.register(":.prod-us:shop/money", record("shop.Money", units="string"))
    line = registry.register(
        ":.prod-us:line", record("shop.Line", sku="string", cost="Money"), {"shop.Money": money}
    )
    plain = registry.register(":.prod-us:plain", record(id="int"))
    order = registry.register(
        ":.prod-us:orders-value",
        record(id="int", line=(["null", "shop.Line"], None), total=(["null", "shop.Money"], None)),
        {"shop.Line": line, "shop.Money": money},
    )
    assert decoy.id == money.id
    cost = {"cents": 150, "currency": "USD"}
    bus.define(options={"kafka.topic.schema.name": ":.prod-us:orders-value"})
    bus.load(order(id=1, line={"sku": "a", "cost": cost}, total=cost), *[plain(id=2)] * 100)
    assert bus.rows("DISTINCT *") == [(1, {"sku": "a", "cost": cost}, cost), (2, None, None)]
    # Once to check the flow, and once to run it.
    assert sum(f"/schemas/ids/{plain.id}?" in request for request in registry.requests) == 2


def test_a_topic_needs_no_subject_of_its_own_but_a_named_one_must_exist(bus, registry):
    order = registry.register("shop.Order", record(id="int"))
    bus.send(order(id=1))
    bus.define(options={"kafka.topic.schema.name": "shop.Ordr"})
    assert "shop.Ordr" in bus.project.weir("check", status=1).stderr
    assert "shop.Ordr" in bus.failure()
    bus.define()
    bus.load()
    assert bus.rows() == [(1,)]


def test_stages_are_checked_against_the_subject_before_any_message(bus, register):
    register(record(id="int", amount="int"))
    bus.define(clauses="VALIDATIONS = ('v')", also="CREATE VALIDATION v CHECK (amuont > 0)")
    said = bus.project.weir("check", status=1).stderr
    assert "amuont" in said and "`amount`" in said


def test_a_source_with_a_registry_can_read_json(bus, registry):
    bus.define("id INT", options={"kafka.format": "json"})
    bus.load({"id": 1})
    assert bus.ids() == [1] and registry.requests == []


def test_an_outage_of_the_registry_quarantines_nothing_and_is_outlasted(bus, registry, register):
    first = register(record(id="int"))
    bus.define()
    bus.send(first(id=1))
    with bus.project.running():
        bus.await_ids(1)
        registry.outage = 503
        second = register(record(id="int", name=("string", "none")))
        bus.send(second(id=2, name="two"), first(id=3))
        # A 404 without the registry's error code is not the registry's word on a schema.
        for outage in (503, "hang up", 404):
            registry.outage, asked = outage, len(registry.requests)
            wait_until(lambda asked=asked: len(registry.requests) > asked, "the registry is asked again")
        assert "registry" in bus.await_state("FAILED")["error"]
        assert bus.ids() == [1]
        registry.outage = None
        bus.await_ids(1, 2, 3)
        bus.await_state("RUNNING")
    assert bus.held() == []


def test_an_id_that_the_registry_did_not_know_is_asked_for_again(bus, registry, register):
    known = register(record(id="int"))
    early = b"\0" + (known.id + 1).to_bytes(4) + known(id=1)[5:] + b"\2"
    bus.define(clauses="RECORD_KEY_FIELDS = ('id')")
    bus.send(known(id=0), early)
    with bus.project.running():
        wait_until(bus.held, "the message is held")
        late = register(record(id="int", extra="int"))
        assert late.id == known.id + 1
        wait_until(lambda: bus.send(late(id=2, extra=2)) and 2 in bus.ids(), "its messages are read")
