# A real Kafka broker for the tests in e2e/kafka.
#
#   docker compose --file tests/kafka-compose.yaml up --detach --wait
#   export WEIR_TEST_KAFKA=127.0.0.1:19092
#   tests/run tests/e2e/kafka
#   docker compose --file tests/kafka-compose.yaml down
#
# The tests create and delete topics, and leave consumer groups behind.

name: weir-kafka-tests

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # One test waits for compaction.
      KAFKA_LOG_CLEANER_BACKOFF_MS: 500
    ports:
      - 127.0.0.1:19092:19092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:19092", --list]
      interval: 2s
      retries: 60
