CREATE CLUSTER big TYPE = 'BALLISTA' WITH 'scheduler' = 'df://weir-scheduler:50050';
CREATE SOURCE shop TYPE = 'postgres' WITH 'url' = '${SHOP_URL}';

CREATE FLOW customers SOURCE = 'shop' TABLE_NAME = 'customers' WITH 'source.table' = 'public.customers';
CREATE FLOW orders SOURCE = 'shop' TABLE_NAME = 'orders' CLUSTER = 'big' WITH 'source.table' = 'public.orders';
