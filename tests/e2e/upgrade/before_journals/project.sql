CREATE SOURCE inbox (id BIGINT, amount BIGINT) TYPE = 'files' WITH 'path' = 'inbox/', 'format' = 'jsonl';
CREATE VALIDATION not_negative CHECK (amount >= 0);
CREATE FLOW items SOURCE = 'inbox' RECORD_KEY_FIELDS = ('id') VALIDATIONS = ('not_negative');
CREATE FLOW firsts SOURCE = 'inbox' RECORD_KEY_FIELDS = ('id') WITH 'flow.deduplicationPolicy' = 'drop';
