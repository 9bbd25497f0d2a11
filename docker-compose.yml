# Kafka, a schema registry, PostgreSQL, and Pawl running examples/shop. Ports open on this machine only.
services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 5s
      timeout: 15s
      retries: 20

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-pawl}
    healthcheck:
      test: [CMD, pg_isready, -h, localhost, -U, postgres]
      interval: 2s
      retries: 30

  pawl:
    build: .
    hostname: pawl # a restart under the same name takes over at once
    command: [run, /shop/pawl.yaml]
    volumes: ["./examples/shop:/shop:ro"]
    environment:
      KAFKA: kafka:19092
      REGISTRY: http://registry:8081
      POSTGRES: postgres://postgres:${POSTGRES_PASSWORD:-pawl}@postgres/postgres?sslmode=disable
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
      registry: {condition: service_started}
