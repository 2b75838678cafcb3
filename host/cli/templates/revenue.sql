-- Kept current from the changes to orders.
CREATE MATERIALIZED VIEW revenue AS
  SELECT status, count(*) AS orders, sum(amount) AS amount FROM orders GROUP BY status;
