-- Every CSV file that appears in in/ is read once.
CREATE SOURCE inbox (id BIGINT, email TEXT, amount DECIMAL(12,2))
  TYPE = 'files' WITH 'path' = 'in/', 'format' = 'csv';

CREATE TRANSFORMATION tidy AS
  SELECT id, lower(email) AS email, amount FROM input WHERE amount <> 0;

-- Runs plugins/mask_email.wasm.
CREATE TRANSFORMATION masked TYPE = 'PLUGIN' WITH 'plugin' = 'mask_email', 'column' = 'email';

-- A row that breaks this goes to quarantine.orders.
CREATE VALIDATION not_negative CHECK (amount >= 0);

-- A later row with the same id replaces the earlier one.
CREATE FLOW orders
  SOURCE = 'inbox'
  TABLE_NAME = 'orders'
  RECORD_KEY_FIELDS = ('id')
  TRANSFORMATIONS = ('tidy', 'masked')
  VALIDATIONS = ('not_negative');
