from e2e import conftest as e2e_fixtures
from shards import conftest as shards_fixtures, dumps

shunt = e2e_fixtures.shunt
redis = e2e_fixtures.redis
mariadb_servers = shards_fixtures.mariadb_servers
create_cluster = dumps.create_cluster
