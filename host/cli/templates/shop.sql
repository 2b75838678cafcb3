-- The shop's database, as the change events that Debezium would write for it.
CREATE SOURCE shop (id BIGINT PRIMARY KEY, email TEXT, card TEXT, status TEXT, quantity INT, price DECIMAL(8,2))
  TYPE = 'files' WITH 'path' = 'changes/', 'format' = 'debezium-json';

CREATE TRANSFORMATION priced AS
  SELECT id, lower(email) AS email, card, status, quantity * price AS amount
  FROM input WHERE status <> 'cancelled';

CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';

CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE VALIDATION card_ok TYPE = 'PLUGIN' WITH 'plugin' = 'luhn', 'column' = 'card';

-- The orders as they are now.
CREATE FLOW orders
  SOURCE = 'shop'
  TABLE_NAME = 'orders'
  TRANSFORMATIONS = ('priced', 'masked')
  VALIDATIONS = ('not_negative', 'card_ok');

CREATE TRANSFORMATION status_only AS SELECT id, status FROM input;

-- A row each time that an order's status changes.
CREATE FLOW status_history
  SOURCE = 'shop'
  TABLE_NAME = 'status_history'
  WRITE_MODE = 'IMMUTABLE'
  TRANSFORMATIONS = ('status_only')
  WITH 'flow.deduplicationPolicy' = 'plugin:changed_only', 'flow.deduplication.columns' = 'status';
