"""A small shop, whose orders pass a rule into a table with a view on it."""

from harness.flows import SYNC_PER_FILE, flow, send, source
from harness.project import wait_until

SPENT = "SELECT customer, sum(amount) AS total FROM orders GROUP BY customer"
SHOP = (
    source("id BIGINT PRIMARY KEY, customer TEXT, amount DECIMAL(12,2)")
    + "CREATE VALIDATION not_negative CHECK (amount >= 0);\n"
    + "CREATE TRANSFORMATION loud AS SELECT id, upper(customer) AS customer, amount FROM input;\n"
    + flow("VALIDATIONS = ('not_negative') JOURNAL_ENABLED = 'true'", SYNC_PER_FILE, "orders")
    + f"CREATE MATERIALIZED VIEW spent AS {SPENT};\n"
)


def order(id, customer="Ada", amount=10):
    return {"id": id, "customer": customer, "amount": amount}


def stock(project, more=""):
    """Orders 1 to 3 are sound, 4 and 5 break the rule, and 6 cannot be decoded."""
    project.define(SHOP + more)
    sound = order(1), order(2, "Bob", 20), order(3, "Ada", 5)
    send(project, *sound, order(4, "Cy", -4), order(5, "Dora", -5), order(6, "Emil", "6,50"))
    return project


def query(project, sql):
    with project.connect() as connection:
        return connection.execute(sql).fetchall()


def wait_for_rows(project, sql, rows):
    """Through the server, which costs less than reading the lake again and again."""
    wait_until(lambda: query(project, sql) == rows, f"{sql} gives {rows}")


def state(project, name="orders"):
    (shown,) = (it for it in project.sql("SHOW FLOWS") if it["name"] == name)
    return shown["state"]
