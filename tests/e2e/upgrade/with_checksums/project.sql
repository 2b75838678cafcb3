CREATE SOURCE inbox (id BIGINT PRIMARY KEY, customer TEXT, amount DECIMAL(9,2))
  TYPE = 'files' WITH 'path' = 'inbox/', 'format' = 'debezium-json';
CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE FLOW items SOURCE = 'inbox' VALIDATIONS = ('not_negative') JOURNAL_ENABLED = 'true'
  WITH 'flow.journalRetention' = '100 years', 'flow.retention' = '100 years';
CREATE FLOW changes SOURCE = 'inbox'
  WITH 'flow.deduplicationPolicy' = 'plugin:changed_only', 'flow.deduplication.columns' = 'amount';
CREATE TABLE customers (name TEXT PRIMARY KEY, city TEXT, spent DECIMAL(19,2));
CREATE SINK spending INTO customers AS SELECT customer AS name, sum(amount) AS spent FROM items GROUP BY customer;
CREATE MATERIALIZED VIEW cities AS
  SELECT city, count(*) AS items, max(amount) AS dearest FROM items JOIN customers ON customer = name GROUP BY city;
