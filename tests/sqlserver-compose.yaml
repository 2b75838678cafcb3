# A real SQL Server for the tests in e2e/sqlserver. Starting it accepts Microsoft's licence terms.
#
#   docker compose --file tests/sqlserver-compose.yaml up --detach --wait
#   export WEIR_TEST_SQLSERVER='Server=127.0.0.1,14330;User Id=sa;Password=Hush-7f3a9c'
#   tests/run tests/e2e/sqlserver
#   docker compose --file tests/sqlserver-compose.yaml down
#
# The tests create and drop databases and logins, and change the server's settings.

name: weir-tests

services:
  sqlserver:
    # 2025 is the first version with the types json and vector.
    image: mcr.microsoft.com/mssql/server:2025-latest
    platform: linux/amd64
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_SA_PASSWORD: Hush-7f3a9c
      # Agent runs the capture and clean-up jobs.
      MSSQL_AGENT_ENABLED: "true"
    ports:
      - 127.0.0.1:14330:1433
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          /opt/mssql-tools18/bin/sqlcmd -C -b -U sa -P "$$MSSQL_SA_PASSWORD" -Q
          "IF NOT EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE program_name LIKE 'SQLAgent%')
          THROW 50000, 'Agent has not started', 1"
      interval: 2s
      retries: 60
