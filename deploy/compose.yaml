# One machine's whole deployment. docs/go-live.md says what SITE and the other variables hold.
name: wardwatch

x-wardwatch: &wardwatch
  image: wardwatch
  build: {context: .., dockerfile: deploy/Dockerfile}
  user: ${SITE_OWNER:?the uid:gid that owns the site folder}
  environment: &environment
    WARDWATCH_BROKER: kafka:9092
    WARDWATCH_REDIS_URL: redis://:${REDIS_PASSWORD:?letters and digits}@redis:6379/0
    WARDWATCH_METRICS_HOST: 0.0.0.0
    WARDWATCH_METRICS_PORT: "9464"
  volumes: ["${SITE:?the folder with wardwatch.toml and models}:/site:ro"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
    start_period: 2m

services:
  intake:
    <<: *wardwatch
    command: [worker, --no-models]

  scorer:
    <<: *wardwatch
    command: [worker, --no-intake, --device, cpu]

  scorer-gpu:
    <<: *wardwatch
    profiles: [gpu]
    command: [worker, --no-intake, --device, cuda]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  dashboard:
    <<: *wardwatch
    command: [dashboard, --host, 0.0.0.0, --port, "8480"]
    ports: ["127.0.0.1:8480:8480"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8480), 5)"]
      start_period: 1m

  # For commands that write to the site's folder: docker compose run --rm tools export --out forms.jsonl.gz
  tools:
    <<: *wardwatch
    profiles: [tools]
    volumes: ["${SITE}:/site"]
    environment: {<<: *environment, HF_HOME: /site/hub}
    restart: "no"
    healthcheck: {disable: true}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,HOST://:9094,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      start_period: 1m

  redis:
    image: redis:8
    user: redis
    # The password goes in by a file, since the host's users can read a container's command line.
    command:
      - sh
      - -c
      - >-
        umask 077 && echo "requirepass $$REDISCLI_AUTH" > /tmp/redis.conf &&
        exec redis-server /tmp/redis.conf --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
    environment: {REDISCLI_AUTH: "${REDIS_PASSWORD}"}
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/wardwatch.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/wardwatch.yml:ro
      - ./grafana/wardwatch.json:/etc/grafana/boards/wardwatch.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes: {kafka: {}, redis: {}, prometheus: {}, grafana: {}}
